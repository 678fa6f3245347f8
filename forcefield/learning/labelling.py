"""Asking the reference for one frame's labels."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator, PropertyNotImplementedError

from forcefield.analysis.crystal import SITE
from forcefield.data.frame import Frame
from forcefield.learning.reference import check_state


def labelled(frame: Frame, atoms: Atoms, reference: BaseCalculator) -> Frame:
    """`atoms` is `frame` as the reference should see it. Raises whatever the reference does."""
    with_state(frame, atoms).calc, stress = reference, None
    # The dearest goes first, so that a quantum code runs once.
    if atoms.pbc.all() and "stress" in getattr(reference, "implemented_properties", ["stress"]):
        with suppress(PropertyNotImplementedError):
            stress = atoms.get_stress(voigt=False, apply_constraint=False)
    forces = np.array(atoms.get_forces(apply_constraint=False), np.float64)
    # With smearing, forces are the gradient of the free energy.
    results = getattr(reference, "results", {})
    energy = results.get("free_energy")
    energy = float(atoms.get_potential_energy(apply_constraint=False) if energy is None else energy)
    if not all(np.isfinite(each).all() for each in (energy, forces, 0 if stress is None else stress)):
        raise ValueError("the result is not finite")
    check_state(frame, reference)  # Psi4 rewrites its own settings
    if not frame.pbc.any():
        _check_results(frame, results)
    arrays = {key: each for key, each in frame.arrays.items() if key == SITE}
    return dataclasses.replace(frame, energy=energy, forces=forces, stress=stress, arrays=arrays)


def with_state(frame: Frame, atoms: Atoms) -> Atoms:
    """In place. Calculators read it from `info` or from the sums of two arrays, so these must agree."""
    first = np.eye(1, len(atoms))[0]
    charges, moments = atoms.get_initial_charges(), atoms.get_initial_magnetic_moments()
    if frame.charge:
        atoms.info["charge"] = frame.charge
    if abs(lack := frame.charge - charges.sum()) > 1e-9:
        atoms.set_initial_charges(charges + lack * first)
    if frame.spin:
        atoms.info["spin"] = frame.spin
        if moments.ndim == 1 and abs(frame.spin - 1 - moments.sum()) > 1e-9:
            moments = -moments if moments.sum() < 0 else moments
            atoms.set_initial_magnetic_moments(moments + (frame.spin - 1 - moments.sum()) * first)
    return atoms


def _check_results(frame: Frame, results: Mapping[str, Any]) -> None:
    """A molecule's state, as far as the reference reports it. Many codes let the spin relax."""
    charges = results.get("charges")
    if charges is not None and abs((charge := np.sum(charges)) - frame.charge) > 0.5:
        raise ValueError(f"the result has charge {charge:.2f}, but the structure {frame.charge:g}")
    if results.get("magmom") is not None:
        found, spin = 1 + np.linalg.norm(results["magmom"]), frame.spin or frame.lowest_spin
        if abs(found - spin) > 1.5:  # with smearing, an odd electron may stay unpolarised
            raise ValueError(f"the result has spin multiplicity {found:.2f}, but the structure {spin}")
