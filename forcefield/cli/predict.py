"""Predict energies, forces and, for periodic frames, stress."""

import argparse
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from forcefield.cli.arguments import add_model_and_inputs, add_reader_flags, input_frames, input_paths
from forcefield.data.frame import Frame
from forcefield.data.properties import Prediction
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
    parser.add_argument(
        "--relative-energies",
        action="store_true",
        help="also give the energies that the training data fix only up to a constant",
    )
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    frames, output = input_frames(arguments), arguments.output
    if output:
        check_xyz_output(output, input_paths(arguments))

    from forcefield.model.device import chosen_device
    from forcefield.model.loading import load

    potential = load(arguments.model).to(chosen_device(arguments.device))
    # A bar would be torn apart by frames printed to the same terminal.
    with tqdm(
        _noting_gaps(potential.predict(frames, arguments.uncertainty, arguments.relative_energies)),
        unit=" frames",
        delay=2,
        disable=None if output else True,
    ) as results:
        write_predictions(output, results)
    if output:
        logger.info("Wrote %s", output)


def _noting_gaps(results: Iterable[tuple[Frame, Prediction]]) -> Iterator[tuple[Frame, Prediction]]:
    first, count = "", 0
    for frame, result in results:
        if result.energy is None:
            first, count = first or frame.origin, count + 1
        yield frame, result
    if count:
        logger.warning(
            "%s is the first of %d frame(s) that get no energy, as the training data fix it only up to a "
            "constant for their composition. --relative-energies gives it all the same.",
            *(first, count),
        )
