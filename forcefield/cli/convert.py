"""Rewrite any readable data in eV and Å: as extended XYZ, or as a store that training streams from."""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from forcefield.cli.arguments import add_inputs, add_reader_flags, reader_flags
from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_labelled, usable
from forcefield.data.writing import refuse_overwriting, write_frames
from forcefield.errors import FrameError, InputError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser, "files of structures, which are joined in this order")
    parser.add_argument("--output", required=True, type=Path, metavar="FILE", help="ending in .xyz or .store")
    parser.add_argument(
        "--drop", action="store_true", help="leave out the frames in which `check` finds an error"
    )
    add_reader_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    options, read = ReadOptions(**reader_flags(arguments)), _sound_frames if arguments.drop else _all_frames
    refuse_overwriting(arguments.output, arguments.inputs)
    frames = (frame for path in arguments.inputs for frame in read(path, options))
    with tqdm(frames, unit=" frames", delay=2, disable=None) as progress:
        count = write_frames(arguments.output, progress)
    logger.info("Wrote %d frames to %s", count, arguments.output)


def _all_frames(path: Path, options: ReadOptions) -> Iterator[Frame]:
    from forcefield.data.audit import Auditor  # the neighbour search imports torch

    auditor = Auditor(str(path))
    try:
        yield from map(usable, auditor.watch(iter_labelled(path, options, needs_labels=False)))
    except FrameError as error:
        raise InputError(f"{error} To leave such frames out, give --drop.") from None
    for finding in auditor.report().findings:
        logger.warning("%s", finding)


def _sound_frames(path: Path, options: ReadOptions) -> Iterator[Frame]:
    from forcefield.data.audit import audit

    report = audit(str(path), iter_labelled(path, options, needs_labels=False))
    for finding in report.findings:
        if finding.severity == "error" and not len(finding.frames):
            raise InputError(f"{finding}\nDropping frames does not mend that.")
        logger.warning("%s", finding)
    entries = zip(iter_labelled(path, options, needs_labels=False), report.faulty_frames(), strict=True)
    return (usable(entry) for entry, is_faulty in entries if not is_faulty)
