"""The record of a run's validations: log.csv, and TensorBoard's files on request."""

import csv
import itertools
import logging
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from forcefield.training.folder import RunFolder
from forcefield.training.state import Progress

logger = logging.getLogger(__name__)

_MOST_POINTS = 1000  # of a curve


class Log:
    """Drops the rows that are newer than `progress`, as those steps will be taken again."""

    def __init__(self, folder: RunFolder, progress: Progress, tensorboard: bool) -> None:
        self._path, self._progress, self._board = folder.log, progress, None
        length = self._path.stat().st_size if self._path.exists() else 0
        if length < progress.log_bytes:
            logger.warning("%s is missing or cut short, and starts anew.", self._path)
            progress.log_bytes = 0
        if length > progress.log_bytes:
            os.truncate(self._path, progress.log_bytes)
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(folder.events, purge_step=progress.steps + 1, flush_secs=10)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._board:
            self._board.close()

    def add(self, row: Mapping[str, float | None]) -> None:
        with self._path.open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            if file.tell() == 0:
                writer.writerow(row)
            writer.writerow(f"{value:.6g}" if isinstance(value, float) else value for value in row.values())
            file.flush()
            self._progress.log_bytes = file.tell()
        for name, value in row.items():
            if self._board and value is not None and name != "steps":
                self._board.add_scalar(name, value, row["steps"])

    def sync(self) -> None:
        """Put on disk the rows that a state is about to count on."""
        if self._progress.log_bytes:
            with self._path.open("rb+") as file:
                os.fsync(file.fileno())
        if self._board:
            self._board.flush()

    def curves(self) -> dict[str, np.ndarray]:
        """Each column [rows], with NaN for a gap. A long log is thinned out, and keeps its last row."""
        if not self._progress.log_bytes:
            return {}
        with self._path.open(encoding="utf-8") as file:
            rows = sum(1 for _ in file) - 1
            file.seek(0)
            names, stride = next(file).strip().split(","), -(-rows // _MOST_POINTS)
            lines: Any = itertools.islice(file, (rows - 1) % stride, None, stride)
            return dict(zip(names, np.genfromtxt(lines, delimiter=",", ndmin=2).T, strict=True))
