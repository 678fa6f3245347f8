"""One structure with its labels, in eV and Å."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from ase import Atoms

from forcefield.data import weights
from forcefield.data.properties import FIELDS, LABELS
from forcefield.errors import InputError

# The narrowest periodic box, in Å, in which an atom counts as alone. Caesium, the widest crystal, has 4.3.
ISOLATING_WIDTH = 6.0
_SUM_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class Frame:
    """N atoms and their labels. A label that the source lacks, or gives a weight of zero, is None."""

    numbers: np.ndarray  # int64 [N], atomic numbers
    positions: np.ndarray  # float64 [N, 3], Å
    cell: np.ndarray  # float64 [3, 3], Å, one lattice vector a row
    pbc: np.ndarray  # bool [3]
    energy: float | None = None  # eV
    forces: np.ndarray | None = None  # float64 [N, 3], eV/Å
    stress: np.ndarray | None = None  # float64 [3, 3], symmetric, eV/Å³, positive under tension
    weight: float = 1.0  # of the frame in the loss
    charge: float = 0  # e
    spin: int | None = None  # the multiplicity 2S + 1
    config_type: str | None = None
    origin: str = "a structure"  # for messages, such as "train.xyz, frame 3"
    info: dict[str, Any] = field(default_factory=dict)  # per-frame entries but the labels, as stored
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # the same per atom, [N, ...]

    def label(self, name: str, strict: bool = False) -> Any:
        """That row of `LABELS` in its unit, or None. With `strict`, one that is malformed is an error."""
        if name in FIELDS:
            return getattr(self, name)
        row = LABELS[name]
        stored = entry(self.arrays if row.per_atom else self.info, row.keys)
        if stored is None or row.periodic == (not self.pbc.any()):
            return None
        if not weights.label_weight(name, self.info, self.origin):
            return None
        spelling = entry(self.info, (f"{name}_unit", f"{name}_units")) if row.unit_sizes else None
        unit = row.unit_sizes.get(re.sub(r"[\W_]", "", str(spelling)).lower()) if spelling else 1.0
        values, shape = np.asarray(stored), (len(self.numbers),) * row.per_atom + row.shape
        values = values.reshape(shape) if len(row.shape) > 1 and values.size == np.prod(shape) else values
        is_sound = values.shape == shape and values.dtype.kind in "fi" and unit is not None
        if strict and not (is_sound and np.isfinite(values).all()):
            wanted = f"finite numbers of shape {[*shape]}, in {row.unit}"
            raise InputError(f"{self.origin}: its {name} must be {wanted}.")
        if strict and row.sums_to and abs(values.sum() - getattr(self, row.sums_to)) > _SUM_TOLERANCE:
            raise InputError(f"{self.origin}: its {name} do not sum to {getattr(self, row.sums_to):g}.")
        return values.astype(np.float64) * (unit or 1) if is_sound else None

    def weight_of(self, label: str) -> float:
        """In the loss, of a row of `LABELS`. It includes `weight`."""
        return self.weight * weights.label_weight(label, self.info, self.origin)

    @property
    def component_weights(self) -> np.ndarray:
        """[N, 3], factors on `weight_of("forces")`. Zero where a component of a force is no label."""
        if self.forces is None:
            return np.zeros((len(self.numbers), 3))
        return weights.component_weights(self.forces, self.arrays, self.origin)

    @property
    def force_weights(self) -> np.ndarray:
        """[N], the least of each atom's `component_weights`. Zero unless its whole force is a label."""
        return self.component_weights.min(axis=1)

    def without(self, label: str) -> "Frame":
        """That one of `FIELDS` moves among the entries, with "unused_" in front."""
        if (value := getattr(self, label)) is None:
            return self
        place = "arrays" if LABELS[label].per_atom else "info"
        changes: dict[str, Any] = {label: None, place: dict(getattr(self, place))}
        set_aside(changes[place], label, value)
        return replace(self, **changes)

    def without_placeholders(self) -> "Frame":
        """Without the labels whose own weight is zero.

        A frame of weight zero keeps those that are finite, so that it can still be evaluated.
        """
        frame = self
        for label in FIELDS if self.info or self.arrays else ():
            if (value := getattr(self, label)) is not None and (
                not weights.label_weight(label, self.info, self.origin)
                or (label == "forces" and self.arrays and not self.component_weights.any())
                or not (self.weight or np.isfinite(value).all())
            ):
                frame = frame.without(label)
        return frame

    @property
    def is_isolated_atom(self) -> bool:
        """Whether this is a free atom. A one-atom periodic cell is a crystal unless marked and roomy."""
        if len(self.numbers) != 1:
            return False
        if not self.pbc.any():
            return True
        is_marked = (self.config_type or "").lower().replace("_", "") == "isolatedatom"
        return is_marked and self.narrowest_width >= ISOLATING_WIDTH

    @property
    def volume(self) -> float:
        """Å³, that which a stress refers to; zero without periodicity or a full cell."""
        if not any(self.pbc.tolist()):
            return 0.0
        (a, b, c), (d, e, f), (g, h, i) = self.cell.tolist()  # NumPy takes ten times as long
        volume = float(abs(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)))
        return volume if volume > 1e-9 else 0.0

    @property
    def narrowest_width(self) -> float:
        """Å, between two faces of the cell that are periodic images. Infinite for a molecule."""
        inverse_widths = np.linalg.norm(np.linalg.pinv(self.cell[self.pbc]), axis=0)
        return float(1 / inverse_widths.max()) if self.pbc.any() else np.inf

    @property
    def lowest_spin(self) -> int:
        """The multiplicity with the fewest unpaired electrons."""
        return 1 + round(self.numbers.sum() - self.charge) % 2

    @property
    def spin_excess(self) -> int:
        """Of `spin` over that. A crystal without polarisation may have any count of electrons."""
        return 0 if self.spin is None or (self.spin == 1 and self.pbc.any()) else self.spin - self.lowest_spin

    def metadata(self) -> dict[str, Any]:
        """`info`, joined by the weight, charge, spin and config type where they are not the defaults."""
        entries = dict(self.info)
        for name, default in (("config_type", None), ("weight", 1), ("charge", 0), ("spin", None)):
            if getattr(self, name) is None:
                entries.pop(name, None)
            elif getattr(self, name) != default or name in entries:
                entries[name] = getattr(self, name)
        return entries

    def to_atoms(self) -> Atoms:
        """A copy as ASE atoms with no constraints. The labels are the results of its calculator."""
        from ase.calculators.singlepoint import SinglePointCalculator

        atoms = Atoms(self.numbers, self.positions, cell=self.cell, pbc=self.pbc, info=self.metadata())
        for key, column in self.arrays.items():
            atoms.new_array(key, column)
        voigt = None if self.stress is None else self.stress[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]
        labels = {"energy": self.energy, "forces": self.forces, "stress": voigt}
        if any(label is not None for label in labels.values()):
            atoms.calc = SinglePointCalculator(atoms, **labels)
        return atoms


def entry(entries: dict[str, Any], names: tuple[str, ...]) -> Any:
    """The first under one of these `names`, in any letter case; or None."""
    return next((value for key, value in entries.items() if key.lower() in names), None)


def set_aside(entries: dict[str, Any], key: str, value: Any) -> None:
    """Keep `value` as "unused_`key`", which no reader takes for a label. An earlier one moves on likewise."""
    name = f"unused_{key}"
    if name in entries:
        set_aside(entries, name, entries[name])
    entries[name] = value
