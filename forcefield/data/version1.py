"""Reading data as a run of run state 1 did, whose model is bound to those states, units and labels.

The weights of labels and atoms bind no model, so they are obeyed as in any other run.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from forcefield.data.conventions.conditions import CONDITION_KEYS
from forcefield.data.conventions.keys import OTHER_KEYS, label_set
from forcefield.data.conventions.labels import Labeller
from forcefield.data.conventions.unit_keys import stated_in_words
from forcefield.data.conventions.units import spellings
from forcefield.data.formats import comment_line
from forcefield.data.frame import Frame
from forcefield.data.record import Record
from forcefield.data.structure import STATE_ALIASES

_LATER_KEYS = re.compile("|".join([r"(?:.+_)?units?", "feature_weight", *STATE_ALIASES]), re.IGNORECASE)
_LATER_COLUMNS = ("initial_charges", "initial_magmoms")
_XYZ_UNITS = re.compile(r"(?i)(?:energy|length|stress)_units?")


def drop_later_entries(info: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Remove and return those that meant nothing to such a run."""
    dropped = {key: info.pop(key) for key in [*info] if _LATER_KEYS.fullmatch(key)}
    return dropped | {key: arrays.pop(key) for key in _LATER_COLUMNS if key in arrays}


class Version1Labeller(Labeller):
    def frame(self, record: Record) -> Frame:
        info = record.info
        dropped = drop_later_entries(info, record.arrays)
        dropped |= {key: info.pop(key) for key in stated_in_words(info)[0]}
        info |= (obeyed := _units_of_xyz(record.comment_line or ""))
        if record.comment_line is None and "weight" in info:
            # DeePMD's reader puts these very objects under "weight".
            copied = (key for key in ("numb_copy", "prob") if info.get(key) is info["weight"])
            dropped |= {key: info.pop("weight") for key in [*copied][:1]}
        units = record.entry_units.items()
        record.entry_units = {key: each for key, each in units if key.lower() not in OTHER_KEYS}
        for key, value in dropped.items():
            is_idle = key in _LATER_COLUMNS and (not value.any() or ("mag" in key and record.pbc.any()))
            if not (key in obeyed or value is True or is_idle):
                self._say(f"this run began without '{key}', and goes on so. A new run would read it.")
        for entries in (info, record.arrays):  # which a new run would hold to one value
            for key in [key for key in entries if key.lower() in CONDITION_KEYS]:
                del entries[key]
        return super().frame(record)

    def _energy(self, record: Record, key: str, unit: float, is_used: bool) -> float:
        """No free energy took its place."""
        record.conventions = replace(record.conventions, energy_key=key)
        return super()._energy(record, key, unit, is_used)

    def _unnamed_choice(self, label: str, keys: list[str], record: Record) -> list[str]:
        """A key with no rival was the label, even if it names only a term of one."""
        if len(keys) == 1 and label_set(keys[0], label) not in self._passed_over:
            return keys
        return super()._unnamed_choice(label, keys, record)


def _units_of_xyz(line: str) -> dict[str, str]:
    """Three keys counted, and a unit of energy that stood anywhere as a word of its own."""
    pairs = comment_line.pairs(line)
    units = {key: text for key, text in pairs.items() if text and _XYZ_UNITS.fullmatch(key)}
    words = (key.strip("(),") for key, text in pairs.items() if text is None)
    word = next((each for each in words if each.lower() in spellings("energy_unit")), None)
    is_stated = any(key.lower().startswith("energy") for key in units)
    return units if is_stated or word is None else units | {"energy_unit": word}
