"""File formats. Each module yields records and leaves keys, units and checks to its caller."""

from collections.abc import Iterator
from pathlib import Path

from forcefield.data.compression import format_suffix
from forcefield.data.formats import extxyz, npz
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    suffix = format_suffix(path)
    if suffix in extxyz.SUFFIXES:
        return extxyz.iter_records(path)
    if suffix == ".npz":
        return npz.iter_records(path, options)

    from forcefield.data.formats import ase_io  # slow to import

    name = ase_io.format_name(path)
    if name in ("extxyz", "xyz"):
        return extxyz.iter_records(path)
    return ase_io.iter_records(path, name, options)
