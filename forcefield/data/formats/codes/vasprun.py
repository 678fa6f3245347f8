"""VASP's vasprun.xml.

ASE reads it, but does not look at convergence or charge, hides a cut or a missing row, and fails on stars.
"""

import io
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from ase.io.vasp import read_vasp_xml

from forcefield.data.formats.ase_atoms import record_of
from forcefield.data.formats.ase_io import failures_named
from forcefield.data.formats.codes import vasp
from forcefield.data.formats.codes.steps import IN_OUR_UNITS, Step, sound_records
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record
from forcefield.errors import InputError
from forcefield.storage.compression import open_file

_ROUNDING = 1e-8  # eV; of a difference of two printed energies
_MISSPELT = {b"<c>r </c>": b"<c>Zr</c>", b"<c>X </c>": b"<c>Xe</c>"}  # by VASP, for some potentials


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    return sound_records(path, _steps(path))


def _steps(path: Path) -> Iterator[Step]:
    with open_file(path, "rb") as stream:
        content = re.sub(rb"\*{4,}", b" NaN ", stream.read())
    for written, symbol in _MISSPELT.items():
        content = content.replace(written, symbol)
    try:
        faults, state = _survey(content)
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(
            f"{path} is cut off or damaged: {error}. A killed run's OUTCAR has its whole steps."
        ) from error
    images = read_vasp_xml(io.BytesIO(content), slice(None))
    for index in count():
        with failures_named(origin := f"{path}, step {index}", "vasp-xml"):
            if (atoms := next(images, None)) is None:
                return
        record = record_of(atoms, origin)
        fields: dict[str, Any] = {"conventions": vasp.CONVENTIONS, "stored_units": IN_OUR_UNITS}
        record.info |= state
        yield Step(**vars(record) | fields, fault=faults[index] if faults else None)


def _survey(content: bytes) -> tuple[list[str | None], dict[str, float]]:
    """The fault of each step, and the charge and spin of the run."""
    tags: dict[str, float] = {}
    faults: list[str | None] = []
    valence, rows = None, {"basis": 3, "stress": 3}
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        name = element.get("name", "")
        if element.tag == "parameters":
            for each in vasp.TAGS:  # the first, as the response functions have a NELM of their own
                if (tag := element.find(f".//i[@name='{each}']")) is not None:
                    tags[each] = _real(tag)
        elif name == "atoms":
            rows |= dict.fromkeys(("positions", "forces"), len(element.findall("set/rc")))
        elif name == "atomtypes":
            valence = sum(_real(row[0]) * _real(row[3]) for row in element.iter("rc") if len(row) > 3)
        elif element.tag == "varray" and "forces" in rows and len(element) != rows.get(name, len(element)):
            raise ValueError(f"step {len(faults)} has {len(element)} rows of {name}, not {rows[name]}")
        elif element.tag == "calculation":
            energies = [*map(_real, element.findall("scstep/energy/i[@name='e_fr_energy']"))]
            change = abs(energies[-1] - energies[-2]) - _ROUNDING if len(energies) > 1 else np.inf
            faults.append(vasp.fault_of(tags, len(energies), change))
            element.clear()
    return faults, vasp.state_of(tags, valence)


def _real(element: ElementTree.Element) -> float:
    return float(element.text or "")
