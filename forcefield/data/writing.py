"""Predictions as extended XYZ."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from forcefield.data.compression import format_suffix, open_file
from forcefield.data.formats import comment_line, extxyz
from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.files import replacing

Prediction = tuple[Frame, float, np.ndarray, np.ndarray | None]

# Entries of the input that a reader would take for the structure or the predictions, or that would
# alter the predictions, as a move_mask zeroes forces in ASE. They are written with "input_" in front.
_RESERVED = frozenset(
    (
        *("lattice", "pbc", "properties", "species", "symbols", "z", "numbers", "pos", "positions"),
        *("energy", "free_energy", "energies", "forces", "stress", "stresses", "virial", "move_mask"),
    )
)


def write_predictions(path: Path | None, frames_and_results: Iterable[Prediction]) -> None:
    """Stream (frame, energy, forces [N, 3], stress [3, 3] or None) to `path`, or to standard output.

    The frames' own labels become REF_energy, REF_forces and REF_stress.
    """
    texts = (_frame_text(*prediction) for prediction in frames_and_results)
    if path is None:
        sys.stdout.writelines(texts)
        return
    if format_suffix(path) not in extxyz.SUFFIXES:
        raise InputError(
            f"{path}: predictions are written as extended XYZ. "
            "End the name in .xyz or .extxyz, and add .gz, .xz or .bz2 to compress it."
        )
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch, open_file(scratch, "wt", encoding="utf-8") as stream:
            stream.writelines(texts)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error


def _frame_text(frame: Frame, energy: float, forces: np.ndarray, stress: np.ndarray | None) -> str:
    symbols = np.array([chemical_symbols[number] for number in frame.numbers])
    columns = _joined(
        {"species": symbols, "pos": frame.positions, "forces": forces, "REF_forces": frame.forces},
        {re.sub(r"[^\w.+-]", "_", key): column for key, column in frame.arrays.items()},
    )
    tables = {key: np.asarray(column).reshape(len(symbols), -1) for key, column in columns.items()}
    kinds = {
        key: {"f": "R", "i": "I", "u": "I", "b": "L"}.get(t.dtype.kind, "S") for key, t in tables.items()
    }
    header = {
        "Lattice": frame.cell.ravel() if frame.cell.any() else None,
        "Properties": ":".join(f"{key}:{kinds[key]}:{table.shape[1]}" for key, table in tables.items()),
        "energy": float(energy),
        "stress": None if stress is None else np.asarray(stress, dtype=np.float64).ravel(),
        "REF_energy": frame.energy,
        "REF_stress": None if frame.stress is None else frame.stress.ravel(),
        "pbc": frame.pbc,
    }
    words = [
        _words(column, kinds[key], exact=key not in ("pos", "forces", "REF_forces"))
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
        while (
            name.lower() in _RESERVED or name in ours or name in entries or (name != key and name in theirs)
        ):
            name = f"input_{name}"
        entries[name] = value
    return entries


def _words(column: list[Any], kind: str, exact: bool) -> list[str]:
    if kind == "R":
        return [f"{number!r:>18}" if exact else f"{number:18.12f}" for number in column]
    if kind == "L":
        return ["T" if flag else "F" for flag in column]
    return [f"{'_'.join(str(value).split()) or '_':<2}" for value in column]
