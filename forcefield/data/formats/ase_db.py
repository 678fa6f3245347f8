"""ASE's databases, whose labels may be in the calculator's results, the key-value pairs or `data`."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import ase.db
import numpy as np
from ase import Atoms

from forcefield.data.formats.entries import as_array, split_entries
from forcefield.data.options import ReadOptions
from forcefield.errors import InputError
from forcefield.storage.compression import uncompressed

_PAGE = 1000  # rows


def iter_images(path: Path, name: str) -> Iterator[tuple[Atoms, dict[str, Any]]]:
    """Each row with all its entries in `info` and `arrays`, and a record's fields for its units."""
    with uncompressed(path) as plain:
        if name == "db":
            _check_tables(plain)
        database = ase.db.connect(str(plain.absolute()), name, use_lock_file=False, serial=True)
        units: dict[str, Any] = {}
        for row in _paged_rows(database) if name == "db" else database.select():
            units = units or units_of(database)  # which are there only once it has been opened
            yield atoms_of(row), units


def units_of(database: Any) -> dict[str, Any]:
    """A record's fields for the units in SchNetPack's metadata."""
    metadata = database.metadata or {}
    return {
        "stored_units": ReadOptions(length_unit=metadata.get("_distance_unit")),
        "entry_units": dict(metadata.get("_property_unit_dict", {})),
    }


def _check_tables(path: Path) -> None:
    """ASE would add its tables to another program's database."""
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        if not connection.execute("SELECT name FROM sqlite_master WHERE name = 'systems'").fetchall():
            raise InputError("this SQLite database is not one of ASE's.")


def _paged_rows(database: Any) -> Iterator[Any]:
    """A plain selection would load all rows at once."""
    last = 0
    while page := list(database.select(f"id>{last}", limit=_PAGE, sort="id")):
        yield from page
        last = page[-1].id


def atoms_of(row: Any) -> Atoms:
    atoms, data = row.toatoms(), {str(key): as_array(value) for key, value in row.data.items()}
    atoms.info, arrays = split_entries(data, len(atoms))
    for key, value in row.key_value_pairs.items():
        atoms.info[key if np.array_equal(atoms.info.get(key, value), value) else f"row_{key}"] = value
    atoms.arrays |= {f"data_{key}" if key in atoms.arrays else key: each for key, each in arrays.items()}
    return atoms
