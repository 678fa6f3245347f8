"""Joining any readable data into one file in eV and Å."""

import functools
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from forcefield.data import audit
from forcefield.data.checking import audited
from forcefield.data.frame import Frame
from forcefield.data.reading import Data, iter_labelled, said_once, sources_of, usable
from forcefield.data.settings import Source
from forcefield.data.writing import refuse_overwriting, write_frames
from forcefield.errors import FrameError, InputError

logger = logging.getLogger(__name__)


def convert(data: Data, output: str | os.PathLike[str], *, drop: bool = False, **options: Any) -> int:
    """Write extended XYZ or a store, and return the number of frames. The `options` are those of `read`.

    `drop` leaves out placeholder labels, and the frames in which `check` finds an error.
    """
    sources, path = sources_of(data, options, "data"), Path(output)
    refuse_overwriting(path, [each.path for each in sources if each.path])
    frames = _sound_frames(sources) if drop else _all_frames(sources)
    with said_once(), tqdm(frames, unit=" frames", delay=2, disable=None) as progress:
        count = write_frames(path, progress)
    logger.info("Wrote %d frames to %s", count, path)
    return count


def _sound_frames(sources: Sequence[Source]) -> Iterator[Frame]:
    yield from itertools.chain.from_iterable(audited(sources, drop=True)[1])


def _all_frames(sources: Sequence[Source]) -> Iterator[Frame]:
    auditor = audit.Auditor()
    try:
        yield from map(usable, auditor.watch(sources, functools.partial(iter_labelled, needs_labels=False)))
    except FrameError as error:
        raise InputError(f"{error} To leave such frames out, give --drop.") from None
    report = auditor.report()
    for finding in [*report.findings, *audit.offset_findings([report])]:
        logger.warning("%s", finding)
