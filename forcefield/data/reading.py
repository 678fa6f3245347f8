"""The one path from a file to frames."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.compression import READ_FAILURES
from forcefield.data.formats import iter_records
from forcefield.data.frame import Frame
from forcefield.data.keys import label_set, resembles
from forcefield.data.labels import Labeller
from forcefield.data.options import ReadOptions, remedy
from forcefield.data.store import Store, is_store
from forcefield.errors import FrameError, InputError, suggest

logger = logging.getLogger(__name__)

Entry = Frame | FrameError  # a frame of a file, or why it cannot be used


def read(path: str | os.PathLike[str], **options: Any) -> list[Frame]:
    """Every frame of a file, in eV and Å.

    The options are energy_key, forces_key, stress_key, virial_key, energy_unit, length_unit,
    forces_unit, stress_unit, pressure, flip_virial, gradients and species.
    Bad input raises a subclass of ValueError.
    """
    known = [option.name for option in dataclasses.fields(ReadOptions)]
    for name in options:
        if name not in known:
            raise InputError(f"Unknown option '{name}'. {suggest(name, known)}")
    return list(iter_frames(Path(path), ReadOptions(**options)))


def iter_frames(path: Path, options: ReadOptions, labels_used: bool = True) -> Iterator[Frame]:
    """Stream a file's frames. A named key that no frame has is refused after the last one."""
    return map(usable, _entries(path, options, labels_used))


def usable(entry: Entry) -> Frame:
    if isinstance(entry, FrameError):
        raise entry
    return entry


def iter_labelled(path: Path, options: ReadOptions, needs_labels: bool = True) -> Iterator[Entry]:
    """Stream frames whose labels matter, and account for those that lack one."""
    census = _Census()
    for entry in _entries(path, options, labels_used=True):
        if isinstance(entry, Frame):
            if entry.info or entry.arrays:
                _refuse_misspelt_label(entry, options)
            census.add(entry)
        else:
            needs_labels = False  # the damaged frames may be the labelled ones
        yield entry
    census.report(path, needs_labels)


class _Census:
    """Which labels the frames of a file have and lack."""

    def __init__(self) -> None:
        self._found: set[str] = set()
        self._gaps: Counter[str] = Counter()
        self._first_gaps: dict[str, str] = {}
        self._other_keys: dict[str, None] = {}

    def add(self, frame: Frame) -> None:
        self._other_keys.update(dict.fromkeys([*frame.info, *frame.arrays]))
        for label in ("energy", "forces", "stress"):
            if getattr(frame, label) is not None:
                self._found.add(label)
            elif frame.pbc.all() if label == "stress" else not frame.is_isolated_atom:
                self._gaps[label] += 1
                self._first_gaps.setdefault(label, frame.origin)

    def report(self, path: Path, needs_labels: bool) -> None:
        keys = f"Keys not read as labels: {', '.join(self._other_keys) or 'none'}."
        if needs_labels and not self._found:
            remedies = " or ".join(remedy(f"{label}_key", "KEY") for label in ("energy", "forces"))
            raise InputError(f"{path} has no energy, forces or stress. {keys} Name a label with {remedies}.")
        if absent := [
            label for label in ("energy", "forces") if self._gaps[label] and label not in self._found
        ]:
            logger.warning("%s has no %s. %s", path, " or ".join(absent), keys)
        for label, origin in self._first_gaps.items():
            if label in self._found:
                logger.warning("%s is the first of %d frame(s) with no %s.", origin, self._gaps[label], label)


def _entries(path: Path, options: ReadOptions, labels_used: bool) -> Iterator[Entry]:
    try:
        if not path.exists():
            raise InputError(f"{path}: no such file.")
        if is_store(path):
            yield from Store(path, options)
            return
        labeller, empty = Labeller(path, options, labels_used), True
        for record in iter_records(path, options):
            empty = False
            try:
                entry: Entry = labeller.frame(record)
            except FrameError as error:
                entry = error.with_traceback(None)  # which would hold on to the record
            yield entry
    except READ_FAILURES as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if empty:
        raise InputError(f"{path} holds no frames.")
    labeller.finish()


def _refuse_misspelt_label(frame: Frame, options: ReadOptions) -> None:
    suspects = []
    if frame.forces is None and options.forces_key is None:
        suspects += [("forces", key) for key, column in frame.arrays.items() if column.shape[1:] == (3,)]
    if frame.energy is None and options.energy_key is None:
        suspects += [("energy", key) for key, value in frame.info.items() if isinstance(value, float)]
    if frame.stress is None and frame.pbc.all() and not (options.stress_key or options.virial_key):
        for key, value in frame.info.items():
            if isinstance(value, np.ndarray) and value.size in (6, 9):
                suspects += [("stress", key), ("virial", key)]
    # The user has been told of keys that were passed over with the rest of their set.
    rival_sets = {
        label_set(key, "energy") for key in frame.info if frame.energy is not None or options.energy_key
    }
    rival_sets |= {label_set(key, "forces") for key in frame.arrays if frame.forces is not None}
    for label, key in suspects:
        if label_set(key, label) not in rival_sets - {None} and resembles(key, label):
            sign = " and --gradients" if label == "forces" and "grad" in key.lower() else ""
            raise InputError(
                f"{frame.origin} has no {label}, but '{key}' looks like that label. "
                f"Keys not read as labels: {', '.join([*frame.info, *frame.arrays])}. "
                f"Use {remedy(f'{label}_key', key)}{sign}, or rename the key."
            )
