"""The record of a run's validations: log.csv, and TensorBoard's files on request."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from forcefield.errors import InputError
from forcefield.storage.compression import open_text
from forcefield.storage.files import replacing
from forcefield.training.runtime.checkpoint import Checkpoint, Progress
from forcefield.training.runtime.folder import RunFolder

_MOST_POINTS = 1000  # of a curve


class Log(ExitStack):
    """The rows live in the `checkpoint`. log.csv is a copy, written anew when a run starts or resumes."""

    def __init__(self, folder: RunFolder, checkpoint: Checkpoint, tensorboard: bool) -> None:
        super().__init__()
        self._path, self._checkpoint, self._board = folder.log, checkpoint, None
        progress = checkpoint.progress
        if progress.log_bytes and not checkpoint.log and self._path.exists():
            checkpoint.log += b"".join(map(_line, _stored_rows(self._path, progress)))
        progress.log_bytes = len(checkpoint.log)
        if checkpoint.log or self._path.exists():
            with replacing(self._path) as scratch:
                scratch.write_bytes(checkpoint.log)
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(folder.events, purge_step=progress.steps + 1, flush_secs=10)
            self.callback(self._board.close)

    def add(self, row: Mapping[str, float | None]) -> None:
        text = (b"" if self._checkpoint.log else _line(row)) + _line(row.values())
        self._checkpoint.log += text
        self._checkpoint.progress.log_bytes = len(self._checkpoint.log)
        with self._path.open("ab") as file:
            file.write(text)
        for name, value in row.items():
            if self._board and value is not None and name != "steps":
                self._board.add_scalar(name, value, row["steps"])

    def flush(self) -> None:
        if self._board:
            self._board.flush()

    def curves(self) -> dict[str, np.ndarray]:
        """Each column [rows], with NaN for a gap. A long log is thinned out, and keeps its last row."""
        lines = self._checkpoint.log.decode().splitlines()
        if (rows := len(lines) - 1) < 1:
            return {}
        stride = -(-rows // _MOST_POINTS)
        table = np.genfromtxt(lines[1 + (rows - 1) % stride :: stride], delimiter=",", ndmin=2)
        return dict(zip(lines[0].split(","), table.T, strict=True))


def _line(values: Iterable[object]) -> bytes:
    cells = ("" if one is None else f"{one:.6g}" if isinstance(one, float) else str(one) for one in values)
    return f"{','.join(cells)}\n".encode()


def _stored_rows(path: Path, progress: Progress) -> Iterator[list[str]]:
    """The header and rows up to `progress`, which run state 1 lacks. A spreadsheet may have saved them."""
    with open_text(path) as file:
        text = file.read()
    if header := re.search(r'"?epoch"?([,;\t])"?steps', text):
        rows = csv.reader(io.StringIO(text[header.start() :]), delimiter=header[1])
        yield (names := [*filter(None, next(rows))])
        for row in rows:
            with suppress(IndexError, ValueError):  # an empty row, or one that a kill has cut off
                if float(row[1]) <= progress.steps - progress.round_steps:
                    yield [row[at].replace(",", ".") for at in range(len(names))]
    elif text.strip():
        raise InputError(f"{path} does not start with the columns epoch and steps. Move it away to resume.")
