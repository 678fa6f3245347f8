"""The units that a frame states among its own entries. They are removed, as they would soon be untrue."""

import dataclasses
import re
from functools import lru_cache
from typing import Any

from forcefield.data.conventions.keys import LABELS, could_be, label_set
from forcefield.data.conventions.units import SIZES, unit_name, units_in
from forcefield.data.options import ReadOptions, remedy
from forcefield.data.record import Record
from forcefield.errors import InputError, located

_OPTIONS = {
    "energy": "energy_unit",
    "stress": "stress_unit",
    **dict.fromkeys(("length", "distance", "pos", "position", "positions", "coord", "coords"), "length_unit"),
}
_OF_FORCES = re.compile(r"(?i)\w+(?:/mol)?\s*/\s*(?!mol)\w+\b(?![*^])")  # such as Hartree/Bohr
_SUBJECTS = {"energ": "energy", "force": "forces", "gradient": "forces", "stress": "stress"}
_IN_WORDS = re.compile(
    rf"(?i)(?<![a-z])({'|'.join(_SUBJECTS)}|position|coord)\w*\s+(?:(?:are|is|given)\s+)*in\s+"
    r"(?:units\s+of\s+)?(?!(?-i:Au)|(?:real|atomic|electron)(?!\s+units))([^\s,;]+)"
)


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
            if option := _unsettled(text, record, options):
                raise InputError(
                    f"{record.origin}: '{key}' is {value!r:.200}, which does not settle every unit. Give "
                    f"{remedy(option, 'UNIT')}, and likewise any other that is not eV or Å."
                )
            record.info[f"input_{key}"] = value
    _take_words(record, options)


def stated_in_words(info: dict[str, Any]) -> tuple[list[str], list[re.Match[str]]]:
    """The keys of a comment and of loose words, if those name a foreign unit; and the phrases that do."""
    keys = [key for key, value in info.items() if value is True or key.lower() == "comment"]
    phrases = _IN_WORDS.finditer(_text(info, keys)) if keys else ()
    foreign = [each for each in phrases if any(SIZES[at][name] != 1 for at, name in units_in(each[2]))]
    return keys if foreign else [], foreign


def _text(info: dict[str, Any], keys: list[str]) -> str:
    return " ".join(key if info[key] is True else str(info[key]) for key in keys)


def _take_words(record: Record, options: ReadOptions) -> None:
    """Such as "forces in Hartree/Bohr". Comments outlive conversions, so the user must confirm the unit."""
    keys, phrases = stated_in_words(record.info)
    if not keys:
        return
    text = _text(record.info, keys)
    for key in keys:
        del record.info[key]
    for phrase in phrases:
        label = _SUBJECTS.get(phrase[1].lower(), "length")
        if not _is_settled(label, phrase[2], record, options):
            raise InputError(
                f"{record.origin}: its comment says {phrase[0]!r:.200}. Give "
                f"{remedy(f'{label}_unit', 'UNIT')} with the unit that the numbers now have."
            )
    record.info["input_comment"] = text


def _is_settled(label: str, spelling: str, record: Record, options: ReadOptions) -> bool:
    """Whether the frame lacks `label`, an option or a key gives its unit, or `spelling` applies anyway."""
    if label != "length":
        entries = record.arrays if label == "forces" else record.info
        if not (getattr(options, f"{label}_key") or any(could_be(key, (label,)) for key in entries)):
            return True
        if any(could_be(subject, (label,)) for _, subject in _unit_keys(tuple(record.info))):
            return True
    if getattr(options, f"{label}_unit") or getattr(record.stored_units, f"{label}_unit", None):
        return True
    for option, name in units_in(spelling):
        applied = [getattr(each, option) for each in (options, record.stored_units, record.conventions)]
        size = next((SIZES[option][each] for each in applied if each), 1)
        if size != SIZES[option][name] and (label in ("forces", "stress") or option == f"{label}_unit"):
            return False
    return True


def _unsettled(text: str, record: Record, options: ReadOptions) -> str | None:
    """The option that is needed for a unit in `text` which is neither ours nor the one that applies."""
    subjects = [subject for _, subject in _unit_keys(tuple(record.info))]
    if options.forces_unit or any(could_be(each, ("forces",)) for each in subjects):
        text = _OF_FORCES.sub(" ", text)
    for option, name in units_in(text):
        applied = getattr(record.stored_units, option) or getattr(record.conventions, option)
        if SIZES[option][name] == 1 or name == applied or getattr(options, option):
            continue
        if option != "stress_unit" or any(could_be(key, ("stress",)) for key in record.info):
            return option
    return None


def retire_units(info: dict[str, Any]) -> None:
    """Put "input_" before the units of labels that the frame lacks, as later labels need not have them."""
    for key in [key for key, subject in _unit_keys(tuple(info)) if subject and states_unit(key)]:
        info[f"input_{key}"] = info.pop(key)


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
