"""Sorting named values by their shape, for formats that do not say which are per atom."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from forcefield.data.conventions.keys import OTHER_KEYS, could_be
from forcefield.data.properties import Property
from forcefield.data.structure import STATE_ALIASES
from forcefield.data.weights import keys_of


def split_entries(entries: Mapping[str, Any], atoms: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """One frame's values as its `info` and its `arrays`."""
    info: dict[str, Any] = {}
    arrays: dict[str, Any] = {}
    for key, value in entries.items():
        row, is_total = _row(key)  # the table knows better than the shape: water has three atoms
        if not isinstance(value, np.ndarray | np.generic):
            info[key] = value
        elif (
            row
            and row.per_atom
            and value.size == atoms * math.prod(row.shape)
            and not (is_total and atoms == 1)
        ):
            arrays[key] = np.reshape(value, (atoms, *row.shape))
        elif value.size == 1:
            info[key] = value.item()
        elif value.shape == (3 * atoms,) and _is_vector(key):
            arrays[key] = np.reshape(value, (atoms, 3))
        elif row and not row.per_atom and value.size == math.prod(row.shape):
            info[key] = np.reshape(value, row.shape)
        elif key.lower() in STATE_ALIASES or (value.size in (6, 9) and could_be(key, ("stress", "virial"))):
            info[key] = value
        else:
            (arrays if value.shape[:1] == (atoms,) else info)[key] = value
    return info, arrays


@lru_cache(maxsize=1024)
def _row(key: str) -> tuple[Property | None, bool]:
    """The label that `key` names in any set, and whether it may also name that label's sum."""
    *others, last = re.split(r"[_.]", key.lower())
    if row := OTHER_KEYS.get(last):
        return None if others and last == row.sums_to else row, last == row.sums_to
    row = OTHER_KEYS.get(others[0]) if others else None  # as in "dipole_xtb", but not "charges_weight"
    return None if row and row.per_atom else row, False


def as_array(value: Any) -> Any:
    """A list of numbers or truth values as an array, and anything else as it is."""
    with suppress(ValueError):  # it is ragged
        if isinstance(value, list) and (array := np.array(value)).size and array.dtype.kind in "iufb":
            return array
    return value


def decoded(array: np.ndarray) -> np.ndarray:
    """Bytes as text."""
    return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array


def _is_vector(key: str) -> bool:
    return key == "spin" or could_be(key, ("forces",)) or bool(keys_of("forces", {key: None}))
