"""ASE's atoms as records, whether they come from one of its readers or from the caller."""

import copy

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixCartesian, FixedLine, FixedPlane, FixScaled

from forcefield.data.conventions.keys import OTHER_KEYS, label_set
from forcefield.data.properties import PROPERTIES
from forcefield.data.record import Record
from forcefield.data.structure import electronic_state
from forcefield.errors import InputError

_OTHERS_PER_ATOM = ("magmoms", "born_effective_charges")  # among the results of ASE's calculators


def snapshot(atoms: Atoms) -> Atoms:
    """A copy with the results that its calculator holds now. No calculation is started."""
    frozen = atoms.copy()
    if results := getattr(atoms.calc, "results", None):
        calculated = getattr(atoms.calc, "atoms", None)
        frozen.calc = SinglePointCalculator(atoms if calculated is None else calculated)
        frozen.calc.results = copy.deepcopy(results)
        # Unless the calculator reads `info`, a charge that was put there later only describes the results.
        if isinstance(atoms.calc, SinglePointCalculator) or "info" not in _changes(atoms):
            frozen.calc.atoms.info = frozen.info
    return frozen


def _changes(atoms: Atoms) -> list[str]:
    return getattr(atoms.calc, "check_state", lambda _: [])(atoms)


def snapshot_record(atoms: Atoms, origin: str, labels_used: bool) -> Record:
    """Results for another geometry, charge or spin are refused, or left out if no labels are used."""
    changes = atoms.calc.check_state(atoms, tol=1e-12) if atoms.calc else []
    if atoms.calc and electronic_state(atoms.calc.atoms.info, origin) != electronic_state(atoms.info, origin):
        changes.append("charge or spin")
    if not changes:
        return record_of(atoms, origin)
    if labels_used:
        raise InputError(
            f"{origin}: its {' and '.join(changes)} changed after its calculator's results were computed. "
            "Compute them again, with a calculator for each structure, or set its calc to None."
        )
    return record_of(atoms.copy(), origin)


def record_of(atoms: Atoms, origin: str) -> Record:
    info = {str(key): value for key, value in atoms.info.items()}
    arrays = {key: column for key, column in atoms.arrays.items() if key not in ("numbers", "positions")}
    # Taken from the results, since get_forces() would zero the forces on fixed atoms.
    for key, value in getattr(atoms.calc, "results", {}).items():
        if value is None:
            continue
        row = PROPERTIES.get(key) or OTHER_KEYS.get(key.lower())
        per_atom = row.per_atom if row else key in _OTHERS_PER_ATOM
        entries = arrays if per_atom else info
        if key in entries and not np.array_equal(entries[key], value):
            key = f"calculator_{key}"
        entries[key] = np.asarray(value) if per_atom else value
    if (movable := movable_of(atoms)) is not None:
        arrays["move_mask"] = movable
    if (projected := _projected(atoms, arrays)).any():
        arrays["constraint_weight"] = 1.0 - projected
    return Record(origin, atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, info, arrays)


def movable_of(atoms: Atoms) -> np.ndarray | None:
    """[atoms] or [atoms, 3], or None if nothing is fixed."""
    movable = np.ones((len(atoms), 3), dtype=bool)
    for constraint in atoms.constraints:
        # VASP's selective dynamics, which ASE reads as FixScaled, are taken axis by axis too.
        if isinstance(constraint, FixAtoms | FixCartesian | FixScaled):
            movable[constraint.index] &= ~np.asarray(getattr(constraint, "mask", True))
    if movable.all():
        return None
    return movable[:, 0] if (movable == movable[:, :1]).all() else movable


def _projected(atoms: Atoms, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """[atoms]: whose stored force a constraint has already cut down along directions that need be no axes."""
    projected = np.zeros(len(atoms), dtype=bool)
    for constraint in atoms.constraints:
        if not isinstance(constraint, FixScaled | FixedPlane | FixedLine):
            continue
        for key, forces in arrays.items():
            if label_set(key, "forces") is not None and forces.shape == atoms.positions.shape:
                constraint.adjust_forces(atoms, adjusted := forces.astype(np.float64))
                is_same = np.abs(adjusted - forces).max(axis=1) < 1e-12
                if isinstance(constraint, FixScaled):  # exact zeros are left to the move_mask
                    is_same &= (forces[:, constraint.mask] != 0).any(axis=1)
                projected[constraint.index] |= is_same[constraint.index]
    return projected
