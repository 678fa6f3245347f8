"""The one path from files and structures in memory to frames."""

import dataclasses
import glob
import logging
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from forcefield.data.conventions.keys import is_gradient, label_set, resembles
from forcefield.data.conventions.labels import Labeller
from forcefield.data.formats import iter_records
from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions, remedy
from forcefield.data.properties import FIELDS
from forcefield.data.record import Record, logger
from forcefield.data.settings import Source, gathered, is_many
from forcefield.data.store import Store, is_store
from forcefield.data.structure import checked
from forcefield.data.version1 import Version1Labeller
from forcefield.errors import FrameError, InputError, suggest
from forcefield.storage.compression import READ_FAILURES
from forcefield.storage.schema import field_names

Entry = Frame | FrameError  # a frame of a file, or why it cannot be used
Data = str | os.PathLike[str] | Atoms | Frame | Iterable["Data"]  # a path may be a glob


def read(path: Data, **options: Any) -> list[Frame]:
    """Every frame of a file, a glob, `Atoms` or a list of these, in eV and Å.

    The options are energy_key, forces_key, stress_key, virial_key, energy_unit, length_unit,
    forces_unit, stress_unit, pressure, flip_virial, gradients and species.
    Bad input raises a subclass of ValueError.
    """
    with said_once():
        return [frame for each in sources_of(path, options) for frame in iter_frames(each)]


def sources_of(data: Data, options: dict[str, Any], argument: str = "path") -> list[Source]:
    """The files and the runs of structures in a caller's `argument`, each with the reader's `options`."""
    known = field_names(ReadOptions)
    for name in options:
        if name not in known:
            raise InputError(f"Unknown option '{name}'. {suggest(name, known)}")
    items = []
    for item in gathered(data):
        inner = gathered(item) if is_many(item) else []  # such as one of several trajectories
        items += inner if len(inner) == 1 and isinstance(inner[0], Source) else [item]
    are_known = all(isinstance(each, str | os.PathLike | Source) and str(each).strip() for each in items)
    if not (items and are_known):
        raise InputError(f"`{argument}` must be a path, a glob or a list, or Atoms, not {data!r:.200}.")
    chosen, sources, runs = ReadOptions(**options), [], 0
    for item in items:
        if isinstance(item, Source):
            runs += 1
            title = item.title if runs == 1 else f"{item.title} ({runs})"
            sources.append(dataclasses.replace(item, options=chosen, title=title))
        else:
            name = os.path.expanduser(item)  # noqa: PTH111 - Path's raises on an unknown ~name
            matches = [] if os.path.lexists(name) or "\0" in name else glob.glob(name, recursive=True)  # noqa: PTH207
            sources += [Source(Path(each), chosen) for each in sorted(matches) or [name]]
    return sources


@contextmanager
def said_once() -> Iterator[None]:
    """Hold the readers' messages back until the block ends, and then give one for all files that got it."""
    held: dict[object, tuple[logging.LogRecord, set[str]]] = {}
    thread = threading.get_ident()

    def hold(record: logging.LogRecord) -> bool:
        if record.thread != thread or not (isinstance(record.args, tuple) and record.args):
            return True
        place, *details = record.args
        key = (record.msg, *(each for each in details if isinstance(each, str)))
        held.setdefault(key, (record, set()))[1].add(str(place))
        return False

    logger.addFilter(hold)
    try:
        yield
    finally:
        logger.removeFilter(hold)
        for record, places in held.values():
            record.msg += f" The same holds for {len(places) - 1} more file(s)." * (len(places) > 1)
            logger.handle(record)


def iter_frames(source: Source, labels_used: bool = True) -> Iterator[Frame]:
    """Stream a source's frames. A named key that no frame has is refused after the last one."""
    return map(usable, _entries(source, labels_used))


def usable(entry: Entry) -> Frame:
    if isinstance(entry, FrameError):
        raise entry
    return entry


def iter_labelled(source: Source, needs_labels: bool = True) -> Iterator[Entry]:
    """Stream frames whose labels matter, and account for those that lack one."""
    found: set[str] = set()
    gaps: Counter[str] = Counter()
    first_gaps: dict[str, str] = {}
    other_keys: dict[str, None] = {}
    for entry in _entries(source, labels_used=True):
        if isinstance(entry, Frame):
            _refuse_misspelt_label(entry, source.options)
            other_keys |= dict.fromkeys([*entry.info, *entry.arrays])
            for label in FIELDS:
                if getattr(entry, label) is not None:
                    found.add(label)
                elif entry.pbc.all() if label == "stress" else not entry.is_isolated_atom:
                    gaps[label] += 1
                    first_gaps.setdefault(label, entry.origin)
        else:
            needs_labels = False  # the damaged frames may be the labelled ones
        yield entry

    name, keys = source.name, f"Keys not read as labels: {', '.join(other_keys) or 'none'}."
    if needs_labels and not found:
        remedies = " or ".join(remedy(f"{label}_key", "KEY") for label in ("energy", "forces"))
        raise InputError(f"{name} has no energy, forces or stress. {keys} Name a label with {remedies}.")
    if absent := [label for label in ("energy", "forces") if gaps[label] and label not in found]:
        logger.warning("%s has no %s. %s", name, " or ".join(absent), keys)
    for label, origin in first_gaps.items():
        if label in found:
            logger.warning("%s is the first of %d frame(s) with no %s.", origin, gaps[label], label)


def _entries(source: Source, labels_used: bool) -> Iterator[Entry]:
    path, options = source.path, source.options
    kind = Version1Labeller if source.is_of_version_1 else Labeller
    labeller, is_empty = kind(source.name, options, labels_used), True
    try:
        if path and not path.exists():
            raise InputError(f"{path}: no such file.")
        if path and is_store(path):
            yield from Store(path, options, source.is_of_version_1)
            return
        items = (
            iter_records(path, options, source.is_of_version_1) if path else _in_memory(source, labels_used)
        )
        for item in items:
            is_empty = False
            try:
                entry: Entry = checked(item, labels_used) if isinstance(item, Frame) else labeller.frame(item)
            except FrameError as error:
                entry = error.with_traceback(None)  # which would hold on to the record
            yield entry
    except READ_FAILURES as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if is_empty:
        raise InputError(f"{path} holds no frames.")
    labeller.finish()


def _in_memory(source: Source, labels_used: bool) -> Iterator[Record | Frame]:
    from forcefield.data.formats.ase_atoms import snapshot_record  # slow to import

    if any(isinstance(each, Frame) for each in source.structures):
        source.options.refuse_for_settled(f"{source.name}: a Frame's keys, units and signs are settled")
    for number, each in enumerate(source.structures):
        origin = f"{source.name}, frame {number}"
        if isinstance(each, Atoms):
            yield snapshot_record(each, origin, labels_used)
        else:
            yield dataclasses.replace(each, origin=origin) if each.origin == Frame.origin else each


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
    has_energy = frame.energy is not None or options.energy_key
    other_sets = {label_set(key, "energy") for key in frame.info if has_energy}
    other_sets |= {label_set(key, "forces") for key in frame.arrays if frame.forces is not None}
    for label, key in suspects:
        if (
            frame.weight_of(label)
            and label_set(key, label) not in other_sets - {None}
            and resembles(key, label)
        ):
            sign = " and --gradients" if label == "forces" and is_gradient(key) else ""
            raise InputError(
                f"{frame.origin} has no {label}, but '{key}' looks like that label. "
                f"Keys not read as labels: {', '.join([*frame.info, *frame.arrays])}. "
                f"If it is, give {remedy(f'{label}_key', key)}{sign}, with its units unless they are "
                "eV and Å. If not, rename the key."
            )
