"""Asking the reference for one frame's labels."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator, PropertyNotImplementedError

from forcefield.data.frame import Frame
from forcefield.errors import InputError


def check_state(frame: Frame, reference: BaseCalculator) -> None:
    """Labels are stored with the frame's charge and spin, so the reference must not be set to others."""
    for name, value in _electronic_settings(_parameters(reference)).items():
        if value != (own := getattr(frame, name)) and own is not None:
            raise InputError(
                f"{frame.origin} has {name} {own:g}, but the reference is set to {value:g}. Make them agree, "
                f"in atoms.info['{name}'] or in the reference."
            )


def settings_of(reference: BaseCalculator) -> dict[str, Any]:
    """Those of its parameters that are plain values."""
    return {
        key: value for key, value in _parameters(reference).items() if type(value) in (str, int, float, bool)
    }


def _parameters(reference: BaseCalculator) -> dict[str, Any]:
    given = getattr(reference, "parameters", None)
    return {str(key): value for key, value in given.items()} if isinstance(given, Mapping) else {}


def _electronic_settings(parameters: Mapping[str, Any]) -> dict[str, float]:
    names = {"charge": "charge", "mult": "spin", "multiplicity": "spin"}
    return {
        name: parameters[key] for key, name in names.items() if isinstance(parameters.get(key), int | float)
    }


def labelled(frame: Frame, atoms: Atoms, reference: BaseCalculator) -> Frame:
    """`atoms` is `frame` as the reference should see it. Raises whatever the reference does."""
    atoms.calc, stress = reference, None
    # Calculators read the state from `info` or from these arrays.
    if frame.charge and not atoms.has("initial_charges"):
        atoms.set_initial_charges(np.eye(1, len(atoms))[0] * frame.charge)
    if (frame.spin or 1) > 1 and not atoms.has("initial_magmoms"):
        atoms.set_initial_magnetic_moments(np.eye(1, len(atoms))[0] * ((frame.spin or 1) - 1))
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
