"""Pick the frames that are most worth labelling."""

import argparse
import logging
import math
from pathlib import Path

from tqdm import tqdm

from forcefield.cli.arguments import (
    add_model_and_inputs,
    add_reader_flags,
    check_output_for_labelling,
    input_frames,
)
from forcefield.data.writing import without_labels, write_frames
from forcefield.errors import RunError
from forcefield.storage.schema import convert

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_inputs(parser, "files of structures to pick from")
    parser.add_argument("--count", required=True, type=int, metavar="N", help="how many to pick")
    parser.add_argument("--output", required=True, type=Path, metavar="FILE", help="extended XYZ to write")
    parser.add_argument(
        "--max-uncertainty",
        type=float,
        metavar="X",
        help="pass over frames with a force more uncertain than this, in eV/Å",
    )
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    frames, output = input_frames(arguments), arguments.output
    check_output_for_labelling(output, arguments)
    most = convert(arguments.max_uncertainty, float | None, "--max-uncertainty", (0, math.inf))

    from forcefield.learning.select import MOST_PICKS, select
    from forcefield.model.device import chosen_device
    from forcefield.model.loading import load

    count = convert(arguments.count, int, "--count", (1, MOST_PICKS))
    with tqdm(frames, unit=" frames", delay=2, disable=None) as pool:
        picks = select(
            load(arguments.model).to(chosen_device(arguments.device)),
            pool,
            count,
            most=math.inf if most is None else most,
        )
    if not picks:
        raise RunError(
            "no frame was picked: each has no two atoms within the cutoff, or exceeds --max-uncertainty."
        )
    if len(picks) < count:
        logger.warning(
            "The pool gives only %d of %d frames. Any others are copies, free atoms or above "
            "--max-uncertainty.",
            *(len(picks), count),
        )
    write_frames(output, map(without_labels, picks))
    for frame in picks:
        print(f"{frame.arrays['force_uncertainty'].max():8.4f} eV/Å  {frame.origin}")
    logger.info("Wrote %s", output)
