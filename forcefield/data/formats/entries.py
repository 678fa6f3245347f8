"""Sorting named values by their shape, for formats that do not say which are per atom."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from forcefield.data.conventions.keys import label_set
from forcefield.data.weights import keys_of


def split_entries(entries: Mapping[str, Any], atoms: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """One frame's values as its `info` and its `arrays`."""
    info: dict[str, Any] = {}
    arrays: dict[str, np.ndarray] = {}
    for key, value in entries.items():
        if not isinstance(value, np.ndarray | np.generic):
            info[key] = value
        elif value.size == 1:
            info[key] = value.item()
        elif value.shape == (3 * atoms,) and _is_vector(key):
            arrays[key] = np.reshape(value, (atoms, 3))
        elif value.shape[:1] == (atoms,) and not (value.size in (6, 9) and _is_tensor(key)):
            arrays[key] = np.asarray(value)
        else:
            info[key] = value
    return info, arrays


def decoded(array: np.ndarray) -> np.ndarray:
    """Bytes as text."""
    return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array


def _is_vector(key: str) -> bool:
    return key == "spin" or label_set(key, "forces") is not None or bool(keys_of("forces", {key: None}))


def _is_tensor(key: str) -> bool:
    return any(label_set(key, label) is not None for label in ("stress", "virial"))
