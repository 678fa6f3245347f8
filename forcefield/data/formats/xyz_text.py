"""One frame as the text of extended XYZ."""

import re
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from forcefield.data.conventions.keys import OTHER_KEYS
from forcefield.data.conventions.unit_keys import states_unit
from forcefield.data.formats import comment_line
from forcefield.data.frame import Frame

# Entries of the input that a reader would take for the structure or the labels, or that would
# alter the labels, as a move_mask zeroes forces in ASE. They are written with "input_" in front.
_RESERVED = {
    *("lattice", "pbc", "properties", "species", "symbols", "z", "numbers", "pos", "positions"),
    *("element", "elements", "position"),
    *("energy", "free_energy", "energies", "forces", "stress", "stresses", "virial", "move_mask"),
} - OTHER_KEYS.keys()
_KINDS = {"f": "R", "i": "I", "u": "I", "b": "L"}  # by NumPy's


def frame_text(frame: Frame, labels: dict[str, Any], label_columns: dict[str, np.ndarray | None]) -> str:
    """The structure and its other entries, with these labels. Those that are None are left out."""
    symbols = np.array([chemical_symbols[number] for number in frame.numbers])
    columns = _joined(
        {"species": symbols, "pos": frame.positions, **label_columns},
        {re.sub(r"[^\w.+-]", "_", key): column for key, column in frame.arrays.items()},
    )
    tables = {key: np.asarray(column).reshape(len(symbols), -1) for key, column in columns.items()}
    kinds = {key: _KINDS.get(table.dtype.kind, "S") for key, table in tables.items()}
    header = {
        "Lattice": frame.cell.ravel() if frame.cell.any() else None,
        "Properties": ":".join(f"{key}:{kinds[key]}:{table.shape[1]}" for key, table in tables.items()),
        **{key: value.ravel() if isinstance(value, np.ndarray) else value for key, value in labels.items()},
        "pbc": frame.pbc,
    }
    words = [
        _words(column, kinds[key], exact=key not in ("pos", *label_columns))
        for key, table in tables.items()
        for column in table.T.tolist()
    ]
    rows = map(" ".join, zip(*words, strict=True))
    return "\n".join([str(len(symbols)), comment_line.compose(_joined(header, frame.metadata())), *rows, ""])


def _joined(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Our entries that are not None, then the input's, each under a name that is free."""
    entries = {key: value for key, value in ours.items() if value is not None}
    for key, value in theirs.items():
        name = key
        taken = ours.keys() | entries.keys() | (theirs.keys() - {key})
        while name in taken or name.lower() in _RESERVED or states_unit(name):
            name = f"input_{name}"
        entries[name] = value
    return entries


def _words(column: list[Any], kind: str, exact: bool) -> list[str]:
    if kind == "R":
        return [f"{number!r:>18}" if exact else f"{number:18.12f}" for number in column]
    if kind == "L":
        return ["T" if flag else "F" for flag in column]
    return [f"{'_'.join(str(value).split()) or '_':<2}" for value in column]
