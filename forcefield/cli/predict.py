"""Predict energies, forces and, for periodic frames, stress."""

import argparse
import logging
from pathlib import Path

from tqdm import tqdm

from forcefield.cli.arguments import add_model_and_inputs, add_reader_flags, input_frames
from forcefield.data.writing import check_xyz_output, write_predictions

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_inputs(parser, "files of structures")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="extended XYZ to write (default: standard output)"
    )
    parser.add_argument(
        "--uncertainty", action="store_true", help="add the column force_uncertainty, in eV/Å"
    )
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    frames, output = input_frames(arguments), arguments.output
    if output:
        check_xyz_output(output, [*arguments.inputs, arguments.model])

    from forcefield.device import chosen_device
    from forcefield.modelfile import load

    potential = load(arguments.model).to(chosen_device(arguments.device))
    # A bar would be torn apart by frames printed to the same terminal.
    with tqdm(
        potential.predict(frames, arguments.uncertainty),
        unit=" frames",
        delay=2,
        disable=None if output else True,
    ) as results:
        write_predictions(output, results)
    if output:
        logger.info("Wrote %s", output)
