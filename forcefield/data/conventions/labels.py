"""From records to frames: which keys are the labels, and in which units and signs."""

import logging
import math
import re
from typing import Any

import numpy as np

from forcefield.data import structure, weights
from forcefield.data.conventions import candidates, free_energy
from forcefield.data.conventions.conditions import Conditions
from forcefield.data.conventions.keys import LABELS, label_set
from forcefield.data.conventions.other_labels import take_other_labels
from forcefield.data.conventions.unit_keys import retire_units, take_label_unit, take_units
from forcefield.data.conventions.units import SIZES, size_of
from forcefield.data.frame import Frame, set_aside
from forcefield.data.options import ReadOptions, remedy
from forcefield.data.record import Record, logger
from forcefield.errors import InputError

_LABELS_OF_OPTIONS = {
    "gradients": "forces",
    "forces_unit": "forces",
    "pressure": "stress",
    "stress_unit": "stress",
    "flip_virial": "virial",
}
_VOIGT_TO_MATRIX = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
_STARTS_AS_NUMBER = re.compile(r"\s*[-+−]?[.,]?\d|\*+$")


class Labeller:
    """Turns the records of one file into frames, and holds them all to one set of labels.

    If the labels will not be `used`, they need not be finite, and rival sets are no error: REF_ wins, or
    none is a label.
    """

    def __init__(self, name: str, options: ReadOptions, used: bool = True) -> None:
        self._used = used
        self._passed_over: set[str | None] = set()  # the sets whose energy or forces lost to another's
        self._name = name
        self._options = options
        self._chosen: dict[str, str] = {}  # by label, the first key that gave it
        self._keys_found: dict[str, None] = {}
        self._said: set[str] = set()
        self._spins = structure.SpinCount()
        self._free_energies = free_energy.FreeEnergies(is_strict=used)
        self._conditions = Conditions()

    def frame(self, record: Record) -> Frame:
        structure.check_geometry(record)
        numbers = structure.element_numbers(record, self._options.species)
        take_units(record, self._options)
        self._keys_found.update(dict.fromkeys([*record.info, *record.arrays]))
        descriptors = structure.descriptors(record.info, record.origin)
        self._spins.check(record)
        is_used = self._used and descriptors.get("weight") != 0
        energy_unit = self._unit("energy_unit", record) or 1.0
        length_unit = self._unit("length_unit", record) or 1.0
        energy = None
        if (energy_key := self._key("energy", record)) is not None:
            energy_unit = self._label_unit("energy", energy_key, record, energy_unit)
            energy = self._energy(record, energy_key, energy_unit, is_used)
        forces = self._forces(record, energy_unit / length_unit, is_used)
        stress = self._stress(record, energy_unit, length_unit, is_used)
        if is_used and self._chosen:
            self._conditions.check(record)
        leader = "energy" if "energy" in self._chosen else "forces"
        chosen = label_set(self._chosen.get(leader, ""), leader) or ""
        take_other_labels(record, chosen, chosen == "ref" and "" in self._passed_over)
        retire_units(record.info)
        frame = Frame(
            numbers=numbers,
            positions=np.ascontiguousarray(record.positions, dtype=np.float64) * length_unit,
            cell=np.ascontiguousarray(record.cell, dtype=np.float64) * length_unit,
            pbc=record.pbc,
            energy=energy,
            forces=forces,
            stress=stress,
            origin=record.origin,
            info=record.info,
            arrays=record.arrays,
            **descriptors,
        )
        return structure.with_implied_state(frame, frame.info, frame.arrays).without_placeholders()

    def finish(self) -> None:
        """Account for the options that no frame had a use for."""
        for label in LABELS:
            named = getattr(self._options, f"{label}_key")
            if named is not None and label not in self._chosen:
                kind = "per-atom" if label == "forces" else "per-frame"
                raise InputError(
                    f"{self._name}: no frame has the {kind} key '{named}', given as "
                    f"{remedy(f'{label}_key', named)}. Keys found: {', '.join(self._keys_found) or 'none'}."
                )
        for option, label in _LABELS_OF_OPTIONS.items():
            if getattr(self._options, option) and label not in self._chosen:
                self._say(f"--{option.replace('_', '-')} has no effect, as the file has no {label} key.")
        for key, values in self._conditions.values.items():
            if values.any():
                self._say(f"no model takes '{key}' as an input, so one holds only at this file's value.")

    def _energy(self, record: Record, key: str, unit: float, is_used: bool) -> float:
        energy = float(_take_numbers(record, "energy", key, (1,), is_used)[0])
        is_named = self._options.energy_key or record.conventions.energy_key
        if is_named or not (twin := self._free_energies.twin(record, key, energy, unit)):
            return energy * unit
        other, is_taken = twin
        if is_taken:
            self._say(f"reading '{other}' as the energy, as the forces are its gradient.", logging.INFO)
            record.info[free_energy.REPLACED] = energy * unit
            return float(record.info.pop(other)) * unit
        if self._used and label_set(key, "energy") in self._force_sets(record):
            self._say(
                f"'{key}' is the label, but '{other}' differs from it. If that comes from smeared "
                f"occupations, the forces are its gradient: give {remedy('energy_key', other)}."
            )
        return energy * unit

    def _forces(self, record: Record, unit: float, is_used: bool) -> np.ndarray | None:
        if (key := self._key("forces", record)) is None:
            return None
        if self._options.forces_unit:
            unit = size_of("forces", self._options.forces_unit)
        unit, stored = self._label_unit("forces", key, record, unit), record.arrays.pop(key)
        if stored.shape != record.positions.shape or stored.dtype.kind not in "fi":
            raise InputError(f"{record.origin}: '{key}' must be three numbers for each atom.")
        is_suspect = is_used and not np.isfinite(stored).all()
        if is_suspect and weights.label_weight("forces", record.info, record.origin):
            counts = weights.component_weights(stored, record.arrays, record.origin) > 0
            stored = np.where(counts | np.isfinite(stored), stored, 0)
            structure.check_finite_rows(stored, f"force '{key}'", record.origin)
        usual = record.conventions
        is_gradient = self._options.gradients or (usual.gradients and key == usual.forces_key)
        return np.ascontiguousarray(stored, dtype=np.float64) * (-unit if is_gradient else unit)

    def _stress(
        self, record: Record, energy_unit: float, length_unit: float, is_used: bool
    ) -> np.ndarray | None:
        named = [label for label in ("stress", "virial") if getattr(self._options, f"{label}_key")]
        keys = {label: key for label in named or ("stress", "virial") if (key := self._key(label, record))}
        if not keys:
            return None
        volume = abs(np.linalg.det(record.cell)) * length_unit**3
        if not record.pbc.any() or volume == 0:
            self._say("a stress or virial is no label on frames that are not periodic or have no volume.")
            return None
        if keys.get("stress") == keys.get("virial"):
            raise InputError(
                f"{record.origin}: '{keys['stress']}' could be a stress or a virial. Name it as one of them, "
                f"with {remedy('stress_key', 'KEY')} or {remedy('virial_key', 'KEY')}, with its unit."
            )
        keys, usual = _weighted_tensors(keys, record), record.conventions
        is_usual = (self._options.stress_unit or record.stored_units.stress_unit) in (None, usual.stress_unit)
        is_pressure = self._options.pressure or (usual.pressure and is_usual)
        stress_unit = self._unit("stress_unit", record) or energy_unit / length_unit**3
        stresses = []
        for label, key in keys.items():
            if label == "stress":
                unit, factor = stress_unit, -1.0 if is_pressure else 1.0
            else:
                unit, factor = energy_unit, (1 if self._options.flip_virial else -1) / volume
            tensor = self._tensor(record, label, key, is_used)
            stresses.append(tensor * (factor * self._label_unit(label, key, record, unit)))
        stress, *others = stresses
        differ = others and np.abs(stress - others[0]).max() > 1e-5 + 1e-3 * np.abs(stress).max()
        if differ and weights.label_weight("stress", record.info, record.origin):
            raise InputError(
                f"{record.origin}: '{keys['stress']}' and '{keys['virial']}' give different stresses. Choose "
                f"{remedy('stress_key', keys['stress'])} or {remedy('virial_key', keys['virial'])}."
            )
        return stress

    def _tensor(self, record: Record, label: str, key: str, is_used: bool) -> np.ndarray:
        numbers = _take_numbers(record, label, key, (6, 9), is_used)
        if numbers.size == 6:
            return numbers[_VOIGT_TO_MATRIX]
        tensor = numbers.reshape(3, 3)
        if np.abs(tensor - tensor.T).max() > 1e-6 + 0.01 * np.abs(tensor).max():
            self._say(f"'{key}' is not symmetric in some frames. Its symmetric part is used.")
        return (tensor + tensor.T) / 2

    def _key(self, label: str, record: Record) -> str | None:
        """The key of `label` in this record, or None if the record lacks that label."""
        entries: dict[str, Any] = record.arrays if label == "forces" else record.info
        option = f"{label}_key"
        named = getattr(self._options, option) or getattr(record.conventions, option)
        possible = [key for key, value in entries.items() if self._can_be(label, key, value)]
        if named is not None:
            keys = [named] if named in entries else [key for key in entries if key.lower() == named.lower()]
        else:
            keys = self._unnamed_choice(label, possible, record)
        # An energy that the user has named chooses its set even in a frame that lacks it.
        chosen = keys or ([named] if named and label == "energy" and self._options.energy_key else [])
        winners = {label_set(key, label) for key in chosen}
        if winners and "free" not in winners and label in ("energy", "forces"):
            self._passed_over |= {label_set(key, label) for key in possible} - winners
        if not keys:
            return None
        first = self._chosen.setdefault(label, keys[0])
        if len(keys) > 1 or (named is None and label_set(first, label) != label_set(keys[0], label)):
            found = dict.fromkeys([first, *keys])
            example = candidates.advisable(label, found, self._force_sets(record))
            listed = ", ".join(f"'{key}'" for key in found)
            raise InputError(
                f"{record.origin}: several keys of this file could be the {label}: {listed}. "
                f"Name one, as in {remedy(option, example)}."
            )
        if keys[0] != label and getattr(self._options, option) is None:
            self._say(f"reading '{keys[0]}' as the {label}.", logging.INFO)
        return keys[0]

    def _unnamed_choice(self, label: str, keys: list[str], record: Record) -> list[str]:
        if keys and keys != [label]:
            force_sets = self._force_sets(record)
            keys = candidates.eligible(label, keys, force_sets, self._chosen.get(label))
            for key in candidates.unlikely_energies(keys, force_sets) if label == "energy" else ():
                keys.remove(key)
                if self._used:
                    self._say(f"'{key}' is not used, as the forces go with the plain energy.")
        for key in [key for key in keys if label_set(key, label) in self._passed_over]:
            keys.remove(key)
            if not keys and self._used:
                self._say(
                    f"'{key}' is not used, as it belongs to another set than the chosen labels. "
                    f"If it is from the same calculation, give {remedy(f'{label}_key', key)}."
                )
        if len(keys) > 1 and not self._used:
            keys = [key for key in keys if label_set(key, label) == "ref"][:1]
        return keys

    def _force_sets(self, record: Record) -> set[str]:
        keys = [*record.arrays, self._chosen.get("forces", "")]
        return {name for key in keys if (name := label_set(key, "forces")) is not None}

    def _can_be(self, label: str, key: str, value: Any) -> bool:
        if (qualifier := label_set(key, label)) is None:
            return False
        # A damaged label must stay a candidate, so that it is refused and not taken as missing.
        if qualifier == "" or key == self._chosen.get(label):
            return True
        if isinstance(value, str):
            return _STARTS_AS_NUMBER.match(value) is not None
        if label == "forces":
            return bool(value.shape[1:] == (3,))
        return isinstance(value, int | float | np.number | np.ndarray | list) and not isinstance(value, bool)

    def _label_unit(self, label: str, key: str, record: Record, otherwise: float) -> float:
        """The size of the unit that the file states for `key`, if it states one that we know."""
        if (spelling := take_label_unit(record, label, key)) is None:
            return otherwise
        option = "energy_unit" if label == "virial" else f"{label}_unit"
        is_given = getattr(self._options, option) is not None
        try:
            size = size_of(label, str(spelling))
        except InputError:
            if is_given:
                return otherwise
            raise InputError(
                f"{record.origin}: '{key}' has the unknown unit {spelling!r}. Give {remedy(option, 'UNIT')}."
            ) from None
        if is_given and not math.isclose(size, otherwise):
            advice = f"Leave out the option {option}."
            raise InputError(f"{record.origin}: '{key}' is stored in {spelling}. {advice}")
        if size != 1:
            self._say(f"converting '{key}' from {spelling}.", logging.INFO)
        return size

    def _unit(self, option: str, record: Record) -> float | None:
        """The unit's size in eV and Å, or None if nobody names one."""
        given, stored = getattr(self._options, option), getattr(record.stored_units, option)
        if given and stored and given != stored:
            raise InputError(
                f"{record.origin}: the file is read in {stored}, which {remedy(option, given)} contradicts. "
                "Leave the option out."
            )
        if (name := given or stored or getattr(record.conventions, option)) is None:
            return None
        if given is None and SIZES[option][name] != 1:
            self._say(f"converting from {name}.", logging.INFO)
        return SIZES[option][name]

    def _say(self, message: str, level: int = logging.WARNING) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.log(level, "%s: %s", self._name, message)


def _take_numbers(record: Record, label: str, key: str, counts: tuple[int, ...], is_used: bool) -> np.ndarray:
    """Remove a per-frame label. A placeholder under a weight of zero need not be finite."""
    is_used = is_used and weights.label_weight(label, record.info, record.origin) > 0
    convert = structure.finite_numbers if is_used else structure.as_numbers
    return convert(record.info.pop(key), key, counts, record.origin)


def _weighted_tensors(keys: dict[str, str], record: Record) -> dict[str, str]:
    """Of a stress and a virial, drop one whose weight is zero, and keep only the weight that applies."""
    info, unused = record.info, []
    own = {label: weights.keys_of(label, info) for label in ("stress", "virial")}
    muted = [label for label in keys if own[label] and not weights.label_weight(label, info, record.origin)]
    if len(keys) == 2 and len(muted) == 1:
        unused = [keys.pop(muted[0]), *own[muted[0]]]
    elif "stress" not in keys and own["virial"]:
        unused = [*own["stress"]]
    for key in unused:
        set_aside(info, key, info.pop(key))
    return keys
