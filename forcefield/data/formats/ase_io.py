"""Every other format that ASE reads."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, ioformats

from forcefield.data.formats import ase_db
from forcefield.data.formats.ase_atoms import record_of
from forcefield.data.formats.codes.steps import IN_OUR_UNITS
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record
from forcefield.errors import InputError
from forcefield.storage.compression import open_file, uncompressed

# ASE converts the output of other programs to eV and Å. These hold whatever numbers were put in.
_ANY_UNITS = ("traj", "lammps-data", "lammps-dump-text", "lammps-dump-binary")
_FULL = 0.99  # an occupancy
_KNOWN = (
    "Extended XYZ, npz, DeePMD, n2p2, MTP, HDF5, pymatgen's JSON, ASE's LMDB and its other formats are read, "
    "and the output of VASP, Gaussian, ORCA, Quantum ESPRESSO, CASTEP, CP2K, LAMMPS and i-PI."
)


def format_name(path: Path) -> str:
    with open_file(path, "rb") as stream:
        start = stream.read(4096)
    if start.startswith(b"PickleTrajectory") or re.match(rb"\x80[\x02-\x05]", start):
        raise InputError(f"{path} is a pickle. Pickles can run code, and are never read.")
    if re.search(rb"(?m)^\s*\d+\s+atom types\b", start):
        return "lammps-data"
    try:
        # A relative path that starts with "mysql" or "postgres" would be taken for a server.
        name = filetype(str(path.absolute()))
    except UnknownFileTypeError:
        name = None
    if name == "gpw":
        raise InputError(f"{path} is a GPAW restart file, which may hold pickles. Write it as extended XYZ.")
    if name not in ioformats or name in ("mysql", "postgresql") or not ioformats[name].can_read:
        fault = "is in no format that can be told from its name or contents" if start else "is empty"
        raise InputError(f"{path} {fault}. {_KNOWN}")
    return name


def iter_records(path: Path, name: str, options: ReadOptions) -> Iterator[Record]:
    images = ase_db.iter_images(path, name) if name in ("db", "json") else _images(path, name)
    for index in count():
        origin = f"{path}, frame {index}"
        with failures_named(origin, name):
            atoms, units = next(images, (None, {}))
        if atoms is None:
            return
        if name == "cif":
            _refuse_partial_occupancy(atoms, origin)
        record = dataclasses.replace(record_of(atoms, origin), **units)
        if name in ("vasp-out", "vasp-xml"):  # whose forces are the gradient of the free energy
            record.conventions = ReadOptions(energy_key="free_energy")
        if name.startswith("lammps"):
            undo_lammps_guesses(record, name, options)
        yield record


def _refuse_partial_occupancy(atoms: Atoms, origin: str) -> None:
    """ASE fills each such site with its commonest element."""
    for site in atoms.info.get("occupancy", {}).values():
        if any(isinstance(each, int | float) and each < _FULL for each in site.values()):
            shares = ", ".join(f"{symbol} {share}" for symbol, share in site.items())
            raise InputError(f"{origin}: a site is partly occupied ({shares}). Give an ordered supercell.")


def _images(path: Path, name: str) -> Iterator[tuple[Atoms, dict[str, Any]]]:
    """Each frame, and a record's fields for its units."""
    with uncompressed(path) as plain:
        images = ase.io.iread(str(plain.absolute()), ":", name, parallel=False, do_not_split_by_at_sign=True)
        for atoms in images:
            yield atoms, {} if name in _ANY_UNITS else {"stored_units": IN_OUR_UNITS}


@contextmanager
def failures_named(origin: str, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    except Exception as error:  # ASE's readers raise every kind
        raise InputError(f"{origin}: ASE cannot read this as {name}: {error!r}") from error


def undo_lammps_guesses(record: Record, name: str, options: ReadOptions) -> None:
    """ASE gives a dump with forces an energy of zero, and takes bare type numbers for atomic numbers."""
    record.info.pop("energy", None)
    if "type" not in record.arrays or record.numbers is None:
        return
    guessed_from_masses = name == "lammps-data" and options.species is not None
    if guessed_from_masses or np.array_equal(record.numbers, record.arrays["type"]):
        record.numbers = None
