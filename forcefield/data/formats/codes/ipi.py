"""i-PI's XYZ, whose comment line gives the cell, and the units of the cell and of the columns."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase.geometry import cellpar_to_cell

from forcefield.data.conventions.units import SIZES, unit_name
from forcefield.data.formats import text
from forcefield.data.formats.codes import xyz
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record
from forcefield.errors import InputError, located

_CELL = re.compile(r"CELL[({\[](abcABC|H|GENH)[)}\]]:(.*)")
_UNITS = {"atomic_unit": "Bohr", "automatic": "Bohr", "": "Bohr", "ase": "Angstrom", "nanometer": "nm"}


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    for block in xyz.blocks(path):
        with located(block.origin):
            stated = _units(block.comment)
            cell = _cell(block.comment)
        # What states no unit is in Bohr, unless i-PI's input said otherwise.
        unit = stated.get("positions") or options.length_unit or "Bohr"
        cell_unit = stated.get("cell", "Bohr" if "positions" in stated else unit)
        cell *= SIZES["length_unit"][cell_unit] / SIZES["length_unit"][unit]
        units = ReadOptions(length_unit=unit)
        yield Record(block.origin, block.numbers, block.vectors, cell, np.ones(3, bool), stored_units=units)


def _units(comment: str) -> dict[str, str]:
    units = {}
    for name, unit in re.findall(r"\b(?!CELL)(\w+)\{([^}]*)\}", comment):
        if name not in ("cell", "positions", "x_centroid"):
            raise InputError(f"it holds i-PI's {name}. Give the file of the positions.")
        units["cell" if name == "cell" else "positions"] = unit_name("length_unit", _UNITS.get(unit, unit))
    return units


def _cell(comment: str) -> np.ndarray:
    if not (match := _CELL.search(comment)):
        raise InputError("the comment line lacks i-PI's CELL.")
    count = 6 if match[1] == "abcABC" else 9
    numbers = text.table([(2, match[2].split()[:count])], count, "in CELL")[0]
    if count == 9:
        return numbers.reshape(3, 3).T if match[1] == "H" else numbers.reshape(3, 3)
    try:
        return cellpar_to_cell(numbers)
    except AssertionError:
        raise InputError(f"no cell has the angles {numbers[3:].tolist()}.") from None
