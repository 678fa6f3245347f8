"""The optional labels of electrostatics, which stay among a frame's other entries."""

import re
from typing import Any

import numpy as np
from ase import units

from forcefield.data.frame import Frame
from forcefield.data.record import Record
from forcefield.data.weights import label_weight

DIPOLE_KEYS, CHARGES_KEYS = ("dipole",), ("charges", "charge")  # ASE names the column either way
_DIPOLE_UNITS = {
    **dict.fromkeys(("ea", "eå", "eang", "eangstrom"), 1.0),
    **dict.fromkeys(("d", "debye"), units.Debye),
    **dict.fromkeys(("au", "ebohr", "ea0"), units.Bohr),
}


def dipole_of(frame: Frame) -> np.ndarray | None:
    """[3] e Å, about the origin. A periodic frame has none, nor has one whose unit is unknown."""
    dipole = _numbers(entry(frame.info, DIPOLE_KEYS), (3,))
    if dipole is None or frame.pbc.any() or not label_weight("dipole", frame.info, frame.origin):
        return None
    spelling = str(entry(frame.info, ("dipole_unit", "dipole_units")) or "eÅ")
    unit = _DIPOLE_UNITS.get(re.sub(r"[\W_]", "", spelling).lower())
    return None if unit is None else dipole * unit


def charges_of(frame: Frame) -> np.ndarray | None:
    """[atoms] e"""
    is_label = label_weight("charges", frame.info, frame.origin)
    return _numbers(entry(frame.arrays, CHARGES_KEYS), frame.numbers.shape) if is_label else None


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
