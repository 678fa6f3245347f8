"""Predict energies, forces and, for periodic frames, stress."""

import argparse
import logging
from pathlib import Path

from tqdm import tqdm

from forcefield.cli.arguments import add_model_and_inputs, add_reader_flags, reader_flags
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_frames
from forcefield.data.writing import refuse_overwriting, write_predictions

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_inputs(parser, "files of structures")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="extended XYZ to write (default: standard output)"
    )
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    options, output = ReadOptions(**reader_flags(arguments)), arguments.output
    if output:
        refuse_overwriting(output, [*arguments.inputs, arguments.model])

    from forcefield.modelfile import load

    potential = load(arguments.model)
    frames = (frame for path in arguments.inputs for frame in iter_frames(path, options, labels_used=False))
    # A bar would be torn apart by frames printed to the same terminal.
    with tqdm(
        potential.predict(frames), unit=" frames", delay=2, disable=None if output else True
    ) as results:
        write_predictions(output, ((frame, each.energy, each.forces, each.stress) for frame, each in results))
    if output:
        logger.info("Wrote %s", output)
