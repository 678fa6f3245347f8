"""The units that a frame states among its own entries. They are removed, as they would soon be untrue."""

import dataclasses
import re
from functools import lru_cache
from typing import Any

from forcefield.data.conventions.keys import LABELS, label_set
from forcefield.data.conventions.units import unit_name
from forcefield.data.options import ReadOptions, remedy
from forcefield.data.record import Record
from forcefield.errors import InputError, located

_OPTIONS = {
    "energy": "energy_unit",
    "stress": "stress_unit",
    **dict.fromkeys(("length", "distance", "pos", "position", "positions", "coord", "coords"), "length_unit"),
}
_OUR_UNITS = re.compile(r"(?i)(?:(?:ev|angstroms?|ang|[aå]|metal|ase)(?:\W+|$))*")


def take_units(record: Record, options: ReadOptions) -> None:
    """Those of energy, length and stress join the record's `stored_units`."""
    for key, subject in _unit_keys(tuple(record.info)):
        if option := _OPTIONS.get(subject):
            with located(f"{record.origin}, in '{key}'"):
                name = unit_name(option, str(record.info.pop(key)))
            if (stored := getattr(record.stored_units, option)) not in (None, name):
                raise InputError(f"{record.origin}: '{key}' is {name}, but the file is read in {stored}.")
            record.stored_units = _with_unit(record.stored_units, option, name)
        elif not subject and isinstance(record.info[key], str | dict):
            # A bare "units" does not say which quantities it covers.
            value = record.info.pop(key)
            text = " ".join(map(str, value.values())) if isinstance(value, dict) else value
            is_named = options.energy_unit or options.length_unit or record.stored_units.energy_unit
            if not (is_named or _OUR_UNITS.fullmatch(text)):
                raise InputError(
                    f"{record.origin}: '{key}' is {value!r:.200}, which does not settle every unit. Give "
                    f"{remedy('energy_unit', 'UNIT')}, and likewise any other that is not eV or Å."
                )
            record.info[f"input_{key}"] = value


def take_label_unit(record: Record, label: str, key: str) -> object:
    """The unit of the `label` under `key` as the file spells it, in "forces_unit" or the like; or None."""
    subjects = (key.lower(), label, label.removesuffix("s"))
    stated = {subject: name for name, subject in _unit_keys(tuple(record.info))}
    spellings = [record.info.pop(stated.pop(subject)) for subject in subjects if subject in stated]
    return spellings[0] if spellings else record.entry_units.get(key)


def states_unit(key: str) -> bool:
    """Whether a reader would apply it to the positions, or to plain or REF_ labels."""
    return any(
        subject in ("", *_OPTIONS) or any(label_set(subject, label) in ("", "ref") for label in LABELS)
        for _, subject in _unit_keys((key,))
    )


@lru_cache(maxsize=1024)
def _unit_keys(keys: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Each such key, and what it is the unit of. A bare "units" comes last."""
    matches = (re.fullmatch(r"(?i)(?:(.+)_)?units?", key) for key in keys)
    found = [(match[0], (match[1] or "").lower()) for match in matches if match]
    return tuple(sorted(found, key=lambda each: not each[1]))


@lru_cache(maxsize=64)
def _with_unit(units: ReadOptions, option: str, name: str) -> ReadOptions:
    change: dict[str, Any] = {option: name}
    return dataclasses.replace(units, **change)
