"""JSON that holds pymatgen's structures with their results, as MPtrj, MatPES, mlearn and Alexandria do."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.data.conventions.keys import could_be
from forcefield.data.formats import text
from forcefield.data.formats.entries import as_array, split_entries
from forcefield.data.formats.sets import json_stream
from forcefield.data.frame import set_aside
from forcefield.data.options import ReadOptions, remedy, switch
from forcefield.data.record import Record, logger
from forcefield.data.structure import as_numbers
from forcefield.errors import InputError

_STRUCTURES = ("structure", "structures", "final_structure", "molecule")
_RESULTS = ("data", "labels", "output", "outputs")  # objects whose entries count as the record's
_ENERGIES = ("uncorrected_total_energy", "uncorrected_energy", "e_fr_energy")  # those that go with the forces
# Keys of the layouts whose stress is VASP's own: MPtrj, MatPES and pymatgen's ionic steps.
_FROM_VASP = {"uncorrected_total_energy", "matpes_id", "e_fr_energy"}


def holds_structures(path: Path, start: str) -> bool:
    """`start` is the file's first characters. ASE's own JSON has a "ctime" in each row."""
    if not start.lstrip().startswith(("[", "{")):
        return False
    with text.open_text(path) as stream:
        found = re.search(r'"(sites|ctime)"\s*:', stream.read(json_stream.MAX_PIECE // 8))
    return found is not None and found[1] == "sites"


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    told = set[str]()
    pieces = json_stream.iter_pieces(path, (*_STRUCTURES, "sites"))
    for number, entries in enumerate(each for piece in pieces for each in _entries(piece)):
        origin = f"{path}, frame {number}"
        try:
            record = _record(entries, origin)
        except InputError:
            raise
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"{origin}: this is no whole structure of pymatgen's: {error!r:.200}") from None
        for key, reason in _unsettled_stresses(record, options):
            set_aside(record.info, key, record.info.pop(key))
            if key not in told:
                told.add(key)
                logger.warning("%s: '%s' is not read, as %s", path, key, reason)
        yield record


def _entries(piece: Any) -> Iterator[dict[str, Any]]:
    """Each record at any depth, as one flat object with a "structure"."""
    pending = [piece]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += [each for each in reversed(value) if isinstance(each, list | dict)]
        elif isinstance(value, dict) and (
            "sites" in value or value.get("@class") in ("Structure", "Molecule")
        ):
            yield {"structure": value}
        elif isinstance(value, dict):
            key = next((each for each in _STRUCTURES if isinstance(value.get(each), list | dict)), None)
            if key is None:
                pending.append([*value.values()])
                continue
            structure = value.pop(key)
            for name in _RESULTS:
                if isinstance(value.get(name), dict):
                    value |= value.pop(name)
            if isinstance(structure, dict):
                yield {"structure": structure} | value  # the structure beside the results wins
            else:
                yield from _rows(structure, value)


def _rows(structures: list[Any], columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """For CHGNet's layout, with a list under each key. One of another length stays whole, to be refused."""
    lists = {key: each for key, each in columns.items() if isinstance(each, list) and each}
    rows = {key: each for key, each in lists.items() if len(each) == len(structures)}
    others = {key: len(each) * [None] for key, each in lists.items() if key not in rows and could_be(key)}
    for number, structure in enumerate(structures):
        yield {key: each[number] for key, each in rows.items()} | others | {"structure": structure}


def _record(entries: dict[str, Any], origin: str) -> Record:
    structure = entries.pop("structure")
    sites, lattice = structure["sites"], structure.get("lattice")
    cell, pbc = np.zeros((3, 3)), np.zeros(3, dtype=bool)
    if lattice is not None:
        cell = as_numbers(lattice["matrix"], "matrix", (9,), origin).reshape(3, 3)
        pbc = np.array(lattice.get("pbc", [True] * 3), dtype=bool).reshape(3)
    elif any("abc" in site for site in sites):
        raise InputError(f"{origin}: the structure has fractional coordinates but no lattice.")
    places = [site["xyz"] if lattice is None or "xyz" in site else site["abc"] @ cell for site in sites]
    positions = np.array(places, dtype=np.float64).reshape(len(sites), 3)
    species = [site["species"] for site in sites]
    for atom, each in enumerate(species):
        if len(each) != 1 or float(each[0].get("occu", 1)) != 1:
            raise InputError(f"{origin}, atom {atom}: the site is partly occupied, so it is no one atom.")
    numbers = text.numbers_of_symbols(
        [each[0]["element"] for each in species], lambda at: f"{origin}, atom {at}"
    )

    state = {key: structure[key] for key in ("charge", "spin_multiplicity") if structure.get(key)}
    if lattice is not None and any(each[0].get("oxidation_state") for each in species):
        state = {}  # pymatgen then gives the sum of the oxidation states
    entries = state | (structure.get("properties") or {}) | entries
    energy_key = next((key for key in _ENERGIES if key in entries), None)
    if str(entries.get("@class")).endswith("Entry"):
        energy_key = energy_key or "energy"
    conventions = _conventions(energy_key, not _FROM_VASP.isdisjoint(entries))
    has_total = energy_key or any(could_be(key, ("energy",)) for key in entries)
    if not has_total and (per_atom := entries.get("energy_per_atom")) is not None:
        entries["energy"] = as_numbers(per_atom, "energy_per_atom", (1,), origin)[0] * len(sites)
    info, arrays = split_entries(_plain(entries, origin), len(sites))
    for key in info.keys() & {"force", "forces"}:
        raise InputError(f"{origin}: '{key}' must be three numbers for each of the {len(sites)} atoms.")
    return Record(origin, numbers, positions, cell, pbc, info, _site_columns(sites) | arrays, conventions)


def _plain(entries: dict[str, Any], origin: str) -> dict[str, Any]:
    """Texts, numbers and arrays. A null is a missing value, and other objects are left out."""
    found = {}
    for key, stored in entries.items():
        value = _array(stored)
        if isinstance(value, list) and value and key in ("energy", "force", "forces", "stress", *_ENERGIES):
            raise InputError(f"{origin}: '{key}' must be numbers, with one entry for each structure.")
        if not (value is None or isinstance(value, list | dict) or key.startswith("@")):
            found[key] = value
    return found


def _array(value: Any) -> Any:
    is_numpy = isinstance(value, dict) and value.get("@module") == "numpy"  # as monty writes an array
    return as_array(value["data"] if is_numpy else value)


def _site_columns(sites: list[Any]) -> dict[str, np.ndarray]:
    """A site's "charge" is the count of electrons in VASP's sphere around it, and no partial charge."""
    properties = [site.get("properties") or {} for site in sites]
    keys = dict.fromkeys(key for each in properties for key in each)
    columns = {key: as_array([_array(each.get(key)) for each in properties]) for key in keys}
    found = {key: each for key, each in columns.items() if isinstance(each, np.ndarray)}
    return {"site_charge" if key == "charge" else key: each for key, each in found.items()}


@functools.cache
def _conventions(energy_key: str | None, is_from_vasp: bool) -> ReadOptions:
    return ReadOptions(
        energy_key=energy_key, stress_unit="kbar" if is_from_vasp else None, pressure=is_from_vasp
    )


def _unsettled_stresses(record: Record, options: ReadOptions) -> Iterator[tuple[str, str]]:
    """Each key of a stress whose meaning neither the layout nor the user gives, and what is missing."""
    has_unit = options.stress_unit or record.conventions.stress_unit or "stress_unit" in record.info
    for key in [each for each in record.info if could_be(each, ("stress",))]:
        if (has_unit and key == options.stress_key) or key == options.virial_key:
            continue
        if key == "virial_stress" and np.size(record.info[key]) == 6:
            yield key, "published sets differ in the order of its shear part."
        elif not has_unit:
            flags = f"{remedy('stress_unit', 'UNIT')}, and {switch('pressure')} if it has VASP's sign"
            yield key, f"the file gives neither its unit nor its sign. To read it, give {flags}."
