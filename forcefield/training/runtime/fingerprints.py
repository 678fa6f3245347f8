"""Telling whether a run's data are still the same, wherever the files lie now."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from forcefield.data import weights
from forcefield.data.frame import Frame
from forcefield.data.properties import LABELS
from forcefield.data.reading import Entry
from forcefield.data.settings import DataSettings, Source
from forcefield.errors import InputError

NEW_RUN = (
    "Undo the change to resume. To go on with it, start a new run, with the model as training.start_from if "
    "you like."
)
# A later label enters a digest only if it is trained on, so that a new row of the table stops no run.
_FIRST_LABELS = ("energy", "forces", "stress", "dipole", "charges")
# Run state 1 saw these under their plain keys only, so each may have been absent or another entry.
_RENAMED = ((), ("dipole",), ("charges",), ("dipole", "charges"))


@dataclass(frozen=True)
class Fingerprint:
    """Of one file's frames as they were read."""

    name: str
    frames: int
    digest: str
    covers_weights: bool  # and fixed atoms; never in a run that began as run state 1


@dataclass(frozen=True, eq=False)
class DataRecord:
    files: dict[str, list[Fingerprint]]  # by the config's key, such as "data.test.hot"
    held_out: np.ndarray  # [frames] int64: the numbers within data.train of those that went to validation

    @property
    def is_of_version_1(self) -> bool:
        """Such a run reads its data as run state 1 did, to its end."""
        return not all(each.covers_weights for each in self.files["data.train"])


class Fingerprinter:
    """Refuses files that differ from those of an `earlier` start."""

    def __init__(self, settings: DataSettings, earlier: DataRecord | None, trained: Sequence[str]) -> None:
        self._later = sorted({*trained} - {*_FIRST_LABELS})
        self.files: dict[str, list[Fingerprint]] = {}
        self.is_resumed, self._expected = earlier is not None, earlier.files if earlier else {}
        self.is_of_version_1 = bool(earlier and earlier.is_of_version_1)
        if not self.is_resumed:
            return
        sources = {"data.train": settings.train, "data.replay": settings.replay}
        sources |= {"data.validation": settings.validation} if isinstance(settings.validation, list) else {}
        sources |= {f"data.test.{name}": each for name, each in settings.test.items()}
        for key in sources | self._expected:
            then, now = self._expected.get(key, []), sources.get(key, [])
            if len(then) != len(now):
                had = ", ".join(each.name for each in then) or "no file"
                has = ", ".join(each.short_name for each in now) or "no file"
                _refuse(f"{key} had {had}, and now has {has}")

    def watch(self, key: str, source: Source, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Pass on the `entries` of the next file under `key`."""
        seen = self.files.setdefault(key, [])
        then = self._expected[key][len(seen)] if self.is_resumed else None
        covers_weights = then is None or then.covers_weights
        digests, count = {each: hashlib.sha256() for each in _RENAMED[: 1 if covers_weights else None]}, 0
        for entry in entries:
            for renamed, digest in digests.items():
                if not isinstance(entry, Frame):
                    digest.update(b"unusable")
                elif covers_weights:
                    digest.update(_structure_and_labels(entry, self._later) + _weights(entry, self._later))
                else:
                    digest.update(_structure_and_labels(_unweighted(entry, renamed), ()))
            count += 1
            yield entry
        found = [each.hexdigest() for each in digests.values()]
        if then and then.frames != count:
            _refuse(f"{key}: {source.name} has {count} frames, where {then.name} had {then.frames}")
        if then and then.digest not in found:
            how = "in its numbers, weights, charges, spins or units, or in its reader options"
            _refuse(f"{key}: {source.name} differs from what the run began with, {how}")
        seen.append(Fingerprint(source.short_name, count, then.digest if then else found[0], covers_weights))


def _refuse(change: str) -> NoReturn:
    raise InputError(f"The data have changed since the run began. {change}. {NEW_RUN}")


def _structure_and_labels(frame: Frame, later: Sequence[str]) -> bytes:
    """Run states hold digests of this, so it is part of their format."""
    energy = [] if frame.energy is None else [frame.energy]
    labels = [energy, *([] if each is None else each.ravel() for each in (frame.forces, frame.stress))]
    labels += [[] if each is None else each for each in map(frame.label, _FIRST_LABELS[3:])]
    labels += [np.ravel(each) for each in map(frame.label, later) if each is not None]
    scalars = [frame.weight, frame.charge, frame.spin or 0]
    parts = [frame.numbers, frame.positions.ravel(), frame.cell.ravel(), frame.pbc, scalars, *labels]
    return np.concatenate([[*map(len, parts)], *parts], dtype="<f8").tobytes()


def _weights(frame: Frame, later: Sequence[str]) -> bytes:
    """Those below the frame's own, or nothing if all are 1."""
    own = [weights.label_weight(label, frame.info, frame.origin) for label in (*_FIRST_LABELS, *later)]
    values = np.append(own, [] if frame.forces is None else frame.component_weights).astype("<f8")
    return b"" if (values == 1).all() else values.tobytes()


def _unweighted(frame: Frame, renamed: tuple[str, ...]) -> Frame:
    """As it would be read if the weights of labels and fixed atoms meant nothing."""
    labels: dict[str, Any] = {}
    for label, entries in (("energy", frame.info), ("forces", frame.arrays), ("stress", frame.info)):
        restored: dict[str, Any] = {label: entries.get(f"unused_{label}")}
        if getattr(frame, label) is getattr(replace(frame, **restored).without_placeholders(), label) is None:
            labels |= restored
    info = {key: value for key, value in frame.info.items() if key.lower() == "dipole"}
    arrays = dict(frame.arrays)
    for name in renamed:
        now, then = (frame.arrays, arrays) if LABELS[name].per_atom else (frame.info, info)
        then.pop(name, None)
        then |= {key: now[f"unused_{key}"] for key in LABELS[name].keys if f"unused_{key}" in now}
    return replace(frame, info=info, arrays=arrays, **labels)
