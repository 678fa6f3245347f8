"""ASE's LMDB databases, as fairchem's sets come: one file, or a folder of them."""

import dataclasses
import itertools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from forcefield.data.record import Record
from forcefield.errors import InputError, require
from forcefield.storage.compression import format_suffix, uncompressed

_SUFFIX = ".aselmdb"
_INSTALL = "pip install ase-db-backends 'lmdb>=3'"


def files_of(path: Path) -> list[Path]:
    """The databases that `path` is, or has directly in it. Hidden files are the litter of file managers."""
    if not path.is_dir():
        return [path] if format_suffix(path) in (_SUFFIX, ".lmdb") else []
    return sorted(each for each in path.iterdir() if format_suffix(each) == _SUFFIX and each.name[0] != ".")


def iter_records(path: Path) -> Iterator[Record]:
    from forcefield.data.formats import ase_atoms, ase_db  # slow to import

    backend, frames = require("ase_db_backends.aselmdb", _INSTALL), itertools.count()
    for file in files_of(path):
        inside = "" if file == path else f" (in {file.name})"
        with uncompressed(file) as plain:
            try:
                _check(plain)
                # Only when it is read-only does it leave no lock file.
                with closing(backend.LMDBDatabase(plain, readonly=True, use_lock_file=False)) as database:
                    units = ase_db.units_of(database)
                    for row in database.select():
                        origin = f"{path}, frame {next(frames)}{inside}"
                        yield dataclasses.replace(ase_atoms.record_of(ase_db.atoms_of(row), origin), **units)
            except Exception as error:  # LMDB, zlib and ASE raise every kind
                reason = (
                    str(error)
                    if isinstance(error, InputError)
                    else f"it cannot be read as ASE's LMDB: {error!r:.300}"
                )
                raise InputError(f"{file}: {reason}") from error


def _check(path: Path) -> None:
    # The engine trusts its pages, so one that is damaged or missing would kill the process.
    if faults := require("lmdb.verify", _INSTALL).verify(str(path), subdir=False):
        raise InputError(f"the file is cut off or damaged: {faults[0]}.")
    environment = require("lmdb", _INSTALL).open(str(path), subdir=False, readonly=True, lock=False)
    with environment, environment.begin() as transaction:
        if environment.stat()["entries"] and transaction.get(b"nextid") is None:
            raise InputError(
                "this LMDB is not one of ASE's. The older Open Catalyst sets hold pickles, which can run "
                "code and are never read."
            )
