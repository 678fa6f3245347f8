"""The one path from a file to frames."""

import dataclasses
import glob
import logging
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import IOBase
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.data.conventions.keys import label_set, resembles
from forcefield.data.conventions.labels import Labeller
from forcefield.data.formats import iter_records
from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions, remedy
from forcefield.data.settings import Source
from forcefield.data.store import Store, is_store
from forcefield.errors import FrameError, InputError, suggest
from forcefield.storage.compression import READ_FAILURES

logger = logging.getLogger(__name__)

Entry = Frame | FrameError  # a frame of a file, or why it cannot be used
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]  # each may be a glob


def read(path: Paths, **options: Any) -> list[Frame]:
    """Every frame of a file, a glob or a list of these, in eV and Å.

    The options are energy_key, forces_key, stress_key, virial_key, energy_unit, length_unit,
    forces_unit, stress_unit, pressure, flip_virial, gradients and species.
    Bad input raises a subclass of ValueError.
    """
    with said_once():
        return [frame for each in sources_of(path, options) for frame in iter_frames(each.path, each.options)]


def sources_of(paths: Paths, options: dict[str, Any], argument: str = "path") -> list[Source]:
    """The files that a caller's `argument` names, each with the reader's `options`."""
    known = [option.name for option in dataclasses.fields(ReadOptions)]
    for name in options:
        if name not in known:
            raise InputError(f"Unknown option '{name}'. {suggest(name, known)}")
    is_one = isinstance(paths, str | bytes | Mapping | IOBase) or not isinstance(paths, Iterable)
    given: list[Any] = [paths] if is_one else [*paths]  # type: ignore[misc]
    if not given or not all(isinstance(each, str | os.PathLike) and str(each).strip() for each in given):
        raise InputError(f"`{argument}` must be a path, a glob or a list of these, not {paths!r:.200}.")
    chosen, files = ReadOptions(**options), []
    for name in map(os.path.expanduser, given):
        matches = [] if os.path.lexists(name) or "\0" in name else glob.glob(name, recursive=True)  # noqa: PTH207
        files += sorted(matches) or [name]
    return [Source(Path(name), chosen) for name in files]


@contextmanager
def said_once() -> Iterator[None]:
    """Hold the readers' messages back until the block ends, and then give one for all the files that got it.

    Each message has its file as its first argument.
    """
    held: dict[object, tuple[logging.LogRecord, set[str]]] = {}
    thread = threading.get_ident()

    def hold(record: logging.LogRecord) -> bool:
        if record.thread != thread or not (isinstance(record.args, tuple) and record.args):
            return True
        place, *details = record.args
        key = (record.msg, *(each for each in details if isinstance(each, str)))
        held.setdefault(key, (record, set()))[1].add(str(place))
        return False

    prefixes = (__name__, Labeller.__module__, iter_records.__module__)
    readers = [
        logging.getLogger(name) for name in [*logging.root.manager.loggerDict] if name.startswith(prefixes)
    ]
    for each in readers:
        each.addFilter(hold)
    try:
        yield
    finally:
        for each in readers:
            each.removeFilter(hold)
        for record, places in held.values():
            record.msg += f" The same holds for {len(places) - 1} more file(s)." * (len(places) > 1)
            logging.getLogger(record.name).handle(record)


def iter_frames(path: Path, options: ReadOptions, labels_used: bool = True) -> Iterator[Frame]:
    """Stream a file's frames. A named key that no frame has is refused after the last one."""
    return map(usable, _entries(path, options, labels_used))


def usable(entry: Entry) -> Frame:
    if isinstance(entry, FrameError):
        raise entry
    return entry


def iter_labelled(path: Path, options: ReadOptions, needs_labels: bool = True) -> Iterator[Entry]:
    """Stream frames whose labels matter, and account for those that lack one."""
    census = _LabelCounter()
    for entry in _entries(path, options, labels_used=True):
        if isinstance(entry, Frame):
            if entry.info or entry.arrays:
                _refuse_misspelt_label(entry, options)
            census.add(entry)
        else:
            needs_labels = False  # the damaged frames may be the labelled ones
        yield entry
    census.report(path, needs_labels)


class _LabelCounter:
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
        if (
            frame.weight_of(label)
            and label_set(key, label) not in rival_sets - {None}
            and resembles(key, label)
        ):
            sign = " and --gradients" if label == "forces" and "grad" in key.lower() else ""
            raise InputError(
                f"{frame.origin} has no {label}, but '{key}' looks like that label. "
                f"Keys not read as labels: {', '.join([*frame.info, *frame.arrays])}. "
                f"Use {remedy(f'{label}_key', key)}{sign}, or rename the key."
            )
