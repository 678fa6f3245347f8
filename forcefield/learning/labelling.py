"""Asking the reference for one frame's labels."""

import dataclasses
from contextlib import suppress

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator, PropertyNotImplementedError

from forcefield.data.frame import Frame


def labelled(frame: Frame, atoms: Atoms, reference: BaseCalculator) -> Frame:
    """`atoms` is `frame` as the reference should see it. Raises whatever the reference does."""
    atoms.calc, stress = reference, None
    # The dearest goes first, so that a quantum code runs once.
    if atoms.pbc.all() and "stress" in getattr(reference, "implemented_properties", ["stress"]):
        with suppress(PropertyNotImplementedError):
            stress = atoms.get_stress(voigt=False, apply_constraint=False)
    forces = np.array(atoms.get_forces(apply_constraint=False), np.float64)
    # With smearing, forces are the gradient of the free energy.
    energy = getattr(reference, "results", {}).get("free_energy")
    energy = float(atoms.get_potential_energy(apply_constraint=False) if energy is None else energy)
    if not all(np.isfinite(each).all() for each in (energy, forces, 0 if stress is None else stress)):
        raise ValueError("the result is not finite")
    return dataclasses.replace(frame, energy=energy, forces=forces, stress=stress, arrays={})
