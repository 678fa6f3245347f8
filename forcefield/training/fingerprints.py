"""Telling whether a run's data are still the same, wherever the files lie now."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from forcefield.data.frame import Frame
from forcefield.data.polarity import charges_of, dipole_of
from forcefield.data.reading import Entry
from forcefield.data.settings import DataSettings
from forcefield.errors import InputError

NEW_RUN = (
    "Undo the change to resume. To go on with it, start a new run, with the model as training.start_from if "
    "you like."
)


@dataclass(frozen=True)
class Fingerprint:
    """Of one file's frames as they were read."""

    name: str
    frames: int
    digest: str


@dataclass(frozen=True, eq=False)
class DataRecord:
    files: dict[str, list[Fingerprint]]  # by the config's key, such as "data.test.hot"
    held_out: np.ndarray  # [frames] int64: the numbers within data.train of those that went to validation


class Fingerprinter:
    """Refuses files that differ from those of an `earlier` start."""

    def __init__(self, settings: DataSettings, earlier: DataRecord | None) -> None:
        self.files: dict[str, list[Fingerprint]] = {}
        self._expected = earlier.files if earlier else None
        if self._expected is None:
            return
        sources = {"data.train": settings.train, "data.replay": settings.replay}
        sources |= {"data.validation": settings.validation} if isinstance(settings.validation, list) else {}
        sources |= {f"data.test.{name}": each for name, each in settings.test.items()}
        for key in sources | self._expected:
            then, now = self._expected.get(key, []), sources.get(key, [])
            if len(then) != len(now):
                names = [[each.name for each in then], [each.path.name for each in now]]
                _refuse(
                    "{} had {}, and now has {}".format(key, *(", ".join(each) or "no file" for each in names))
                )

    def watch(self, key: str, path: Path, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Pass on the `entries` of the next file under `key`."""
        digest, count = hashlib.sha256(), 0
        for entry in entries:
            digest.update(_essence(entry) if isinstance(entry, Frame) else b"unusable")
            count += 1
            yield entry
        seen = self.files.setdefault(key, [])
        now, then = Fingerprint(path.name, count, digest.hexdigest()), None
        if self._expected is not None:
            then = self._expected[key][len(seen)]
        if then and then.frames != now.frames:
            _refuse(f"{key}: {path} has {now.frames} frames, where {then.name} had {then.frames}")
        if then and then.digest != now.digest:
            _refuse(f"{key}: {path} differs from the run's {then.name} in its numbers or its reader options")
        seen.append(now)


def _refuse(change: str) -> NoReturn:
    raise InputError(f"The data have changed since the run began. {change}. {NEW_RUN}")


def _essence(frame: Frame) -> bytes:
    """All that training takes from it. Run states hold digests of this, so it is part of their format."""
    energy = [] if frame.energy is None else [frame.energy]
    labels = [energy, *([] if each is None else each.ravel() for each in (frame.forces, frame.stress))]
    labels += [[] if each is None else each for each in (dipole_of(frame), charges_of(frame))]
    scalars = [frame.weight, frame.charge, frame.spin or 0]
    parts = [frame.numbers, frame.positions.ravel(), frame.cell.ravel(), frame.pbc, scalars, *labels]
    return np.concatenate([[*map(len, parts)], *parts], dtype="<f8").tobytes()
