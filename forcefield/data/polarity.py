"""The optional labels of electrostatics, which stay among a frame's other entries."""

from typing import Any

import numpy as np

from forcefield.data.frame import Frame
from forcefield.data.record import Record

DIPOLE_KEYS, CHARGES_KEYS = ("dipole",), ("charges", "charge")  # ASE names the column either way


def dipole_of(frame: Frame) -> np.ndarray | None:
    """[3] e Å, about the origin. A periodic frame has none."""
    return None if frame.pbc.any() else _numbers(entry(frame.info, DIPOLE_KEYS), (3,))


def charges_of(frame: Frame) -> np.ndarray | None:
    """[atoms] e"""
    return _numbers(entry(frame.arrays, CHARGES_KEYS), frame.numbers.shape)


def entry(entries: dict[str, Any], names: tuple[str, ...]) -> Any:
    """The first under one of these `names`, in any letter case; or None."""
    return next((value for key, value in entries.items() if key.lower() in names), None)


def take_reference_set(record: Record) -> None:
    """For a file whose labels are the REF_ ones beside predictions: its plain entries are predictions too."""
    for entries, names in ((record.info, DIPOLE_KEYS), (record.arrays, CHARGES_KEYS)):
        for key in [key for key in entries if key.lower() in names]:
            entries[f"unused_{key}"] = entries.pop(key)
        if f"REF_{names[0]}" in entries:
            entries[names[0]] = entries.pop(f"REF_{names[0]}")


def _numbers(value: object, shape: tuple[int, ...]) -> np.ndarray | None:
    array = np.asarray(value)
    return array.astype(np.float64) if array.shape == shape and array.dtype.kind in "fi" else None
