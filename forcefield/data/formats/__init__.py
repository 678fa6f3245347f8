"""File formats. Each module yields records and leaves keys, units and checks to its caller."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from forcefield.data.formats import codes, deepmd, extxyz, hdf5, mtp, n2p2, npz, text
from forcefield.data.formats.sets import ase_lmdb, pymatgen_json
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record
from forcefield.storage.compression import format_suffix, open_file


def iter_records(path: Path, options: ReadOptions, is_of_version_1: bool = False) -> Iterator[Record]:
    """A run of run state 1 has numbered the frames that ASE found in a program's output, and keeps those."""
    if ase_lmdb.files_of(path):
        return ase_lmdb.iter_records(path)
    if path.is_dir():
        return deepmd.iter_records(path, options)
    suffix = format_suffix(path)
    if suffix == ".npz":
        return npz.iter_records(path, options)
    with open_file(path, "rb") as stream:
        if stream.read(len(hdf5.SIGNATURE)) == hdf5.SIGNATURE:
            return hdf5.iter_records(path)
    with text.open_text(path) as stream:
        start = stream.read(codes.HEAD)
    if extxyz.START.match(start):
        return extxyz.iter_records(path)
    if not is_of_version_1 and (program := codes.program_of(start, is_xyz=suffix in extxyz.SUFFIXES)):
        return codes.iter_records(program, path, options)
    if suffix in extxyz.SUFFIXES:
        return extxyz.iter_records(path)
    if pymatgen_json.holds_structures(path, start):
        return pymatgen_json.iter_records(path, options)
    if mtp.START.match(start):
        # Such a run took 'Stress:' as it stands, as naming the key does.
        return mtp.iter_records(path, replace(options, virial_key="virial") if is_of_version_1 else options)
    if n2p2.START.match(start):
        return n2p2.iter_records(path, options)

    from forcefield.data.formats import ase_io  # slow to import

    name = ase_io.format_name(path)
    if name in ("extxyz", "xyz"):
        return extxyz.iter_records(path)
    if name == "runnerdata":
        return n2p2.iter_records(path, options)
    if name in codes.ASE_FORMATS and not is_of_version_1:
        return codes.iter_records(codes.ASE_FORMATS[name], path, options)
    return ase_io.iter_records(path, name, options)
