"""The NumPy archives of rMD17 and sGDML: one molecule in many geometries."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.data.formats.entries import decoded, split_entries
from forcefield.data.options import ReadOptions, remedy
from forcefield.data.record import Record, logger
from forcefield.errors import InputError, located
from forcefield.storage.compression import uncompressed

MAX_BYTES = 16 * 10**9  # unpacked, as an archive is loaded whole
_RMD17 = ReadOptions(energy_key="energies", forces_key="forces", energy_unit="kcal/mol")
_SGDML = ReadOptions(energy_key="E", forces_key="F")


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    entries = _load(path)
    if {"nuclear_charges", "coords"} <= entries.keys():
        numbers, positions, conventions = entries.pop("nuclear_charges"), entries.pop("coords"), _RMD17
    elif {"z", "R"} <= entries.keys():
        numbers, positions, conventions = entries.pop("z"), entries.pop("R"), _SGDML
    else:
        raise InputError(
            f"{path} has neither rMD17's nuclear_charges and coords nor sGDML's z and R. "
            f"Keys found: {', '.join(entries) or 'none'}."
        )
    numeric = numbers.dtype.kind in "iuf" and positions.dtype.kind in "iuf"
    if not numeric or numbers.ndim != 1 or positions.shape[1:] != (len(numbers), 3):
        raise InputError(
            f"{path}: expected atomic numbers [atoms] and positions [frames, atoms, 3], "
            f"not {numbers.dtype} {list(numbers.shape)} and {positions.dtype} {list(positions.shape)}."
        )
    stored_units = _stored_units(path, entries)
    labelled = any(key in entries for key in ("E", "F", options.energy_key, options.forces_key))
    if labelled and not (options.energy_unit or stored_units.energy_unit or conventions.energy_unit):
        raise InputError(
            f"{path} stores no e_unit. Give the unit, which for MD17 is {remedy('energy_unit', 'kcal/mol')}."
        )
    cell, frames = _cell(path, entries), len(positions)
    _check_shape(path, entries, options.energy_key or conventions.energy_key, (frames,), (frames, 1))
    _check_shape(path, entries, options.forces_key or conventions.forces_key, positions.shape)
    columns = {key: array for key, array in entries.items() if array.shape[:1] == (frames,)}
    constants = {key: array for key, array in entries.items() if array.ndim == 0}
    for index, geometry in enumerate(positions):
        row = constants | {key: array[index] for key, array in columns.items()}
        info, arrays = split_entries(row, len(numbers))
        origin, pbc = f"{path}, frame {index}", np.full(3, cell.any())
        yield Record(origin, numbers, geometry, cell, pbc, info, arrays, conventions, stored_units)


def _load(path: Path) -> dict[str, np.ndarray]:
    entries = {}
    try:
        with uncompressed(path) as plain, zipfile.ZipFile(plain) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
                raise InputError(f"{path} unpacks to {size:,} bytes, and the limit is {MAX_BYTES:,}.")
            for name in archive.namelist():
                key = name.removesuffix(".npy")
                with archive.open(name) as member:
                    try:
                        array = np.lib.format.read_array(member, allow_pickle=False)
                    except Exception as error:  # NumPy's parser of the header raises every kind
                        if "allow_pickle" not in str(error):
                            raise InputError(f"{path}: '{key}' is damaged: {error}") from error
                        logger.warning("%s: '%s' is a pickle, and is left unread.", path, key)
                        continue
                entries[key] = decoded(array)
    except (zipfile.BadZipFile, RuntimeError, UnicodeError) as error:
        raise InputError(f"{path} is not a readable npz archive: {error}") from error
    return entries


def _stored_units(path: Path, entries: dict[str, np.ndarray]) -> ReadOptions:
    units: dict[str, Any] = {
        option: "".join(map(str, entries.pop(key).ravel())) or None
        for key, option in (("e_unit", "energy_unit"), ("r_unit", "length_unit"))
        if key in entries
    }
    with located(f"{path}, in e_unit or r_unit"):
        return ReadOptions(**units)


def _cell(path: Path, entries: dict[str, np.ndarray]) -> np.ndarray:
    for key in entries:
        if key.lower() in ("cell", "cells", "box", "lattices", "pbc") and np.any(entries[key]):
            raise InputError(f"{path}: '{key}' is in neither layout. Write periodic data as extended XYZ.")
    lattice = entries.pop("lattice", np.zeros((3, 3)))
    if lattice.shape != (3, 3) or lattice.dtype.kind not in "iuf":
        raise InputError(f"{path}: 'lattice' must be one 3 × 3 matrix of numbers for all frames.")
    return lattice.T  # sGDML keeps the vectors as columns


def _check_shape(path: Path, entries: dict[str, Any], key: str | None, *shapes: tuple[int, ...]) -> None:
    if key in entries and (found := entries[key].shape) not in shapes:
        wanted = [*shapes[0]]
        raise InputError(f"{path}: '{key}' has the shape {[*found]}, but the positions call for {wanted}.")
