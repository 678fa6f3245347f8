"""LAMMPS's text dump. ASE reads each frame, but ignores the stated units and a cut."""

import io
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import ase.io

from forcefield.data.formats import ase_io, text
from forcefield.data.formats.ase_atoms import record_of
from forcefield.data.formats.codes.steps import IN_OUR_UNITS
from forcefield.data.options import ReadOptions, remedy
from forcefield.data.record import NO_OPTIONS, Record
from forcefield.errors import InputError

# ASE converts the other styles. `dump_modify units yes` states one.
_STYLES = {
    "metal": ReadOptions(energy_unit="eV", length_unit="Angstrom"),
    "real": ReadOptions(energy_unit="kcal/mol", length_unit="Angstrom"),
    "electron": ReadOptions(energy_unit="Hartree", length_unit="Bohr"),
    "lj": NO_OPTIONS,
    "": NO_OPTIONS,
}


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    for origin, style, lines in _frames(path):
        if style == "lj" and not (options.energy_unit and options.length_unit):
            raise InputError(
                f"{origin} is in reduced units (lj). If epsilon and sigma are units that can be named, give "
                f"{remedy('energy_unit', 'UNIT')} and {remedy('length_unit', 'UNIT')}."
            )
        with ase_io.failures_named(origin, "a LAMMPS dump"):
            units = "metal" if style in _STYLES else style
            atoms = ase.io.read(
                io.StringIO("".join(lines)), 0, "lammps-dump-text", parallel=False, units=units
            )
        record = record_of(atoms, origin)  # type: ignore[arg-type]
        record.stored_units = _STYLES.get(style, IN_OUR_UNITS)
        ase_io.undo_lammps_guesses(record, "lammps-dump-text", options)
        yield record


def _frames(path: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Each frame's origin, style of units and lines."""
    lines = (line.lstrip("\ufeff") for _, line in text.numbered_lines(path) if not line.isspace())
    style = ""
    for frame in count():
        origin, heading = f"{path}, frame {frame}", []
        for line in lines:
            heading.append(line)
            if line.startswith("ITEM: ATOMS"):
                break
        if not heading:
            return
        items = dict(zip(map(str.strip, heading), map(str.strip, heading[1:]), strict=False))
        if not (heading[-1].startswith("ITEM: ATOMS") and "ITEM: NUMBER OF ATOMS" in items):
            raise InputError(f"{origin}: the file is cut off or damaged before this frame's atoms.")
        style = items.get("ITEM: UNITS", style)
        rows = [*islice(lines, atoms := text.atom_count(items["ITEM: NUMBER OF ATOMS"], origin))]
        if len(rows) < atoms:
            raise InputError(f"{origin}: the file is cut off after {len(rows)} of the frame's {atoms} atoms.")
        if not rows[-1].endswith("\n"):
            text.warn_of_no_newline(origin)
        yield origin, style, heading + rows
