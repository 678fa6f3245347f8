"""How much each label counts: the weights and the fixed atoms among a frame's entries."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from forcefield.data.properties import OTHER_LABELS
from forcefield.errors import InputError

_WORDS = {
    "energy": "energy|energies",
    "forces": "forces?|(?:per_)?atoms?",
    "stress": "stress|stresses",
    "virial": "virials?",
    **{row.name: f"{row.name.removesuffix('s')}s?" for row in OTHER_LABELS},
}
_KEYS = {
    label: f"(?:config_|feature_|ref_)?(?:(?:{words})_?weights?|weights?_(?:{words}))"
    for label, words in _WORDS.items()
}
_KEYS["forces"] += "|atom_pref"  # DeePMD's
_KEYS |= {
    "atoms": f"weights?|constraint_weight|{_KEYS['forces']}",
    "movable": "(?:input_)*move_mask|selective_?dynamics",
    "fixed": "fixed",  # the Open Catalyst sets'
}


def keys_of(kind: str, entries: Mapping[str, Any]) -> tuple[str, ...]:
    """Those that weigh a label; or the columns of weights for "atoms", or of "movable" or "fixed" ones."""
    return _matching(kind, tuple(entries))


@lru_cache(maxsize=1024)
def _matching(kind: str, keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(key for key in keys if re.fullmatch(_KEYS[kind], key, re.IGNORECASE))


def label_weight(label: str, info: Mapping[str, Any], origin: str) -> float:
    """Relative to the frame's. A stress and a virial are one label, so either's weight serves for both."""
    keys = keys_of(label, info)
    if not keys and label in ("stress", "virial"):
        keys = keys_of("stress", info) or keys_of("virial", info)
    if not keys:
        return 1.0
    values = {_checked(info[key], key, [(), (1,)], origin).item() for key in keys}
    if len(values) > 1:
        raise InputError(f"{origin}: '{keys[0]}' and '{keys[-1]}' disagree about the weight of the {label}.")
    return float(values.pop())


def component_weights(forces: np.ndarray, arrays: Mapping[str, np.ndarray], origin: str) -> np.ndarray:
    """[atoms, 3], of `forces` [atoms, 3]: the product of the columns of weights and of the constraints."""
    weights, atoms = np.ones(forces.shape), len(forces)
    shapes = [(atoms,), (atoms, 1), (atoms, 3)]
    for key in keys_of("atoms", arrays):
        weights *= _checked(arrays[key], key, shapes, origin).reshape(atoms, -1)
    for kind in ("movable", "fixed"):
        for key in keys_of(kind, arrays):
            flags = np.asarray(arrays[key])
            if flags.dtype.kind == "U":
                flags = np.isin(np.char.lower(flags), ("t", "true", "1"))
            fixed = (_checked(flags, key, shapes, origin).reshape(atoms, -1) > 0) == (kind == "fixed")
            # One non-zero number shows that the constraint was not applied to this atom's force.
            weights *= ~fixed | (fixed & (forces != 0)).any(axis=1, keepdims=True)
    return weights


def _checked(stored: Any, key: str, shapes: list[Any], origin: str) -> np.ndarray:
    try:
        values = np.asarray(stored, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        values = np.empty(0)
    is_column = () not in shapes
    if values.shape not in shapes:
        wanted = "one or three numbers for each atom" if is_column else f"one number, not {stored!r:.200}"
        raise InputError(f"{origin}: '{key}' must be {wanted}.")
    if not (valid := np.isfinite(values) & (values >= 0)).all():
        place = f"{origin}, atom {np.argwhere(~valid)[0, 0]}" if is_column else origin
        raise InputError(f"{place}: '{key}' is {values[~valid][0]:g}, but must be finite and not negative.")
    return values
