"""The HDF5 files of ANI, AIMNet2 and SPICE: groups of arrays with a row per frame."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.data.conventions.keys import could_be
from forcefield.data.formats import text
from forcefield.data.formats.entries import decoded, split_entries
from forcefield.data.formats.sets import spice
from forcefield.data.options import ReadOptions
from forcefield.data.record import MAX_ATOMS, NO_OPTIONS, Record, logger
from forcefield.errors import InputError, located
from forcefield.storage.compression import uncompressed

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_POSITIONS = {
    "coordinates": ReadOptions(energy_unit="Hartree"),  # ANI's
    "coord": NO_OPTIONS,  # AIMNet2's
    spice.POSITIONS: spice.CONVENTIONS,
}
_ELEMENTS = ("species", "atomic_numbers", "numbers")
_CONSTANTS = {"cell": (3, 3), "pbc": (3,)}  # the shapes with which they hold for a whole group
_BLOCK = 1 << 20  # numbers that are read at once


def iter_records(path: Path) -> Iterator[Record]:
    try:
        import h5py
    except ImportError:
        raise InputError(f"{path} is HDF5, which needs h5py. Install it with: pip install h5py") from None

    frames, unread = itertools.count(), set[str]()
    try:
        with uncompressed(path) as plain, h5py.File(plain, "r", locking=False) as file:
            names = [name for name in _contents(file) if name.rpartition("/")[2] in _POSITIONS]
            if not names:
                raise InputError(
                    f"{path} has neither ANI's 'coordinates', AIMNet2's 'coord' nor SPICE's 'conformations'. "
                    f"It begins with: {', '.join(_contents(file)[:12]) or 'nothing'}."
                )
            for name in names:
                parent, _, key = f"/{name}".rpartition("/")
                with located(f"{path}, group {parent or '/'}"):
                    datasets = _datasets(file[parent or "/"])
                    if key not in datasets or datasets[key].shape == (0,):  # all its frames were filtered out
                        continue
                    group = _Group(spice.renamed(datasets) if key == spice.POSITIONS else datasets, key)
                unread.update(group.unread)
                for row in group.rows():
                    yield group.record(row, f"{path}, frame {next(frames)} (in {parent or '/'})")
    except InputError:
        raise
    except (KeyError, RuntimeError, TypeError, ValueError) as error:  # h5py's kinds, besides OSError
        raise InputError(f"{path} is damaged: {error}") from error
    if unread:
        logger.warning("%s: not read, for lack of a row per frame: %s.", path, ", ".join(sorted(unread)))


def _contents(file: Any) -> list[str]:
    """What the file itself holds. Links to other files are not followed."""
    names: list[str] = []
    file.visit(names.append)
    return names


def _datasets(group: Any) -> dict[str, Any]:
    import h5py

    found = {}
    for key in group:
        is_linked = isinstance(group.get(key, getlink=True), h5py.ExternalLink)
        if is_linked or getattr(group[key], "external", None) or getattr(group[key], "is_virtual", False):
            raise InputError(f"'{key}' is stored in another file, and those are never opened.")
        if isinstance(group[key], h5py.Dataset):
            found[key] = group[key]
    return found


class _Group:
    """Frames with one number of atoms."""

    def __init__(self, datasets: dict[str, Any], positions: str) -> None:
        shape = datasets[positions].shape
        if len(shape) != 3 or shape[2] != 3 or datasets[positions].dtype.kind not in "iuf":
            raise InputError(f"'{positions}' must be numbers [frames, atoms, 3], not {list(shape)}.")
        self._frames, self._atoms, self._positions = shape[0], shape[1], positions
        if self._atoms > MAX_ATOMS:
            raise InputError(f"a frame claims {self._atoms} atoms, and the limit is {MAX_ATOMS:,}.")
        self._elements = next((key for key in _ELEMENTS if key in datasets), "")
        if not self._elements or datasets[self._elements].shape not in (shape[:2], shape[1:2]):
            raise InputError(f"one of {', '.join(_ELEMENTS)} must give the element of each atom.")
        is_constant = datasets[self._elements].ndim == 1
        self._constants = {self._elements: _read(datasets.pop(self._elements), ...)} if is_constant else {}
        self._constants |= {
            key: _read(each, ...) for key, each in datasets.items() if each.shape == _CONSTANTS.get(key, ())
        }
        texts = (key for key, each in datasets.items() if each.shape == (1,) and each.dtype.kind in "OS")
        self._constants |= {key: _read(datasets[key], 0) for key in texts if key != self._elements}
        others = {key: each for key, each in datasets.items() if key not in self._constants}
        self._columns = {key: each for key, each in others.items() if (each.shape or ())[:1] == shape[:1]}
        self.unread = others.keys() - self._columns.keys()
        for key in sorted(self.unread):
            if key == "energies" or could_be(key):
                found = datasets[key].shape
                raise InputError(f"'{key}' has the shape {found}, but there are {shape[0]} frames.")
        self._row_size = sum(math.prod(each.shape[1:]) for each in self._columns.values())
        if self._row_size > 20 * MAX_ATOMS:
            raise InputError(f"a frame claims {self._row_size} numbers, and the limit is {20 * MAX_ATOMS:,}.")
        if self._frames and self._atoms and not datasets[positions].id.get_storage_size():
            raise InputError(f"'{positions}' was declared but never written.")
        self._conventions = _POSITIONS[positions]
        if "energies" in datasets and datasets["energies"].size == self._frames:
            self._conventions = dataclasses.replace(self._conventions, energy_key="energies")
        if self._conventions.energy_key not in datasets:
            self._conventions = dataclasses.replace(self._conventions, energy_key=None)
        self._units = ReadOptions(length_unit=_unit(datasets[positions]))
        usual = spice.UNITS if positions == spice.POSITIONS else {}
        self._entry_units = {key: _unit(each) or usual.get(key) for key, each in datasets.items()}

    def rows(self) -> Iterator[dict[str, Any]]:
        step = max(_BLOCK // max(self._row_size, 1), 1)
        for start in range(0, self._frames, step):
            block = {key: _read(each, slice(start, start + step)) for key, each in self._columns.items()}
            for row in zip(*block.values(), strict=True):
                yield self._constants | {key: each.copy() for key, each in zip(block, row, strict=True)}

    def record(self, row: dict[str, Any], origin: str) -> Record:
        numbers, positions = row.pop(self._elements), row.pop(self._positions)
        if numbers.dtype.kind not in "iuf":
            symbols = [*map(str, numbers.tolist())]
            numbers = text.numbers_of_symbols(symbols, lambda atom: f"{origin}, atom {atom}")
        cell = row.pop("cell", np.zeros((3, 3)))
        pbc = row.pop("pbc", np.any(cell))
        if cell.shape != (3, 3) or cell.dtype.kind not in "iuf" or pbc.shape not in ((), (3,)):
            raise InputError(f"{origin}: 'cell' must be 3 × 3 numbers, and 'pbc' three truth values.")
        # ANI-1x has several levels of theory, each with NaN for the frames that it lacks.
        row = {key: each for key, each in row.items() if not ("." in key and _is_all_nan(each))}
        info, arrays = split_entries(row, self._atoms)
        if self._positions == spice.POSITIONS:
            spice.add_charge(info, arrays, origin)
        pbc, units = np.full(3, pbc, dtype=bool), (self._units, self._entry_units)
        return Record(origin, numbers, positions, cell, pbc, info, arrays, self._conventions, *units)


def _read(dataset: Any, rows: Any) -> np.ndarray:
    values = np.asarray(dataset[rows])
    return decoded(values.astype(bytes) if values.dtype.kind == "O" else values)


def _is_all_nan(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool(np.isnan(values).all())


def _unit(dataset: Any) -> str | None:
    name = dataset.attrs.get("units", dataset.attrs.get("unit"))
    name = name.decode(errors="replace") if isinstance(name, bytes) else name
    # As early SPICE has it. In other formats' free text, a0 is rather a lattice constant.
    return name.replace("a0", "Bohr") if isinstance(name, str) else name
