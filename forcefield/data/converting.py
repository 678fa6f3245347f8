"""Joining any readable data into one file in eV and Å."""

import itertools
import logging
import os
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from forcefield.data.checking import audited
from forcefield.data.frame import Frame
from forcefield.data.reading import Data, said_once, sources_of
from forcefield.data.writing import refuse_overwriting, write_frames
from forcefield.errors import FrameError, InputError, as_path

logger = logging.getLogger(__name__)


def convert(data: Data, output: str | os.PathLike[str], *, drop: bool = False, **options: Any) -> int:
    """Write extended XYZ or a store, and return the number of frames. The `options` are those of `read`.

    `drop` leaves out placeholder labels, and the frames in which `check` finds an error.
    """
    sources, path = sources_of(data, options, "data"), as_path(output, "output")
    refuse_overwriting(path, [each.path for each in sources if each.path])

    def frames() -> Iterator[Frame]:  # lazily, so that a wrong output is refused before the audit
        try:
            yield from itertools.chain.from_iterable(audited(sources, drop, as_stored=not drop)[1])
        except FrameError as error:
            raise InputError(f"{error} To leave such frames out, give --drop.") from None

    with said_once(), tqdm(frames(), unit=" frames", delay=2, disable=None) as progress:
        count = write_frames(path, progress)
    logger.info("Wrote %d frames to %s", count, path)
    return count
