"""A trained model as an OpenMM force."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.data import chemical_symbols

from forcefield.errors import InputError
from forcefield.extras import require
from forcefield.integrations.ase import Calculator, as_frame
from forcefield.integrations.loading import Precision, fixed_potential

__all__ = ["create_force"]

_KJ_PER_MOL = units.kJ / units.mol


def create_force(
    model_path: str | os.PathLike[str],
    atomic_numbers: Sequence[int],
    *,
    particles: Sequence[int] | None = None,
    periodic: bool = False,
    charge: float = 0,
    spin: int | None = None,
    dtype: Precision = "float32",
    device: str = "auto",
) -> Any:
    """An `openmm.PythonForce` on the whole system, or on its `particles`, whose elements are listed in order.

    Without `periodic`, it ignores the system's box. `charge` and `spin` are those of these atoms.
    """
    openmm = require("openmm", "pip install openmm")
    if not hasattr(getattr(openmm, "PythonForce", None), "setParticles"):
        raise InputError(
            f"This needs OpenMM 8.6 or later, not {openmm.__version__}: pip install --upgrade openmm"
        )
    numbers = np.asarray(atomic_numbers)
    if (
        numbers.ndim != 1
        or numbers.dtype.kind not in "iu"
        or not np.isin(numbers, range(1, len(chemical_symbols))).all()
    ):
        raise InputError("atomic_numbers must list one integer per atom, such as [8, 1, 1].")
    atoms = Atoms(numbers, info={"charge": charge} | ({} if spin is None else {"spin": spin}))
    fixed_potential(model_path, dtype, "cpu").check_atoms(as_frame(atoms))
    atoms.calc = Calculator(model_path, dtype, device)
    force = openmm.PythonForce(_Computation(atoms))
    if particles is not None:
        chosen = np.asarray(particles)
        if (
            chosen.shape != numbers.shape
            or chosen.dtype.kind not in "iu"
            or len({*chosen}) < len(chosen)
            or chosen.min() < 0
        ):
            raise InputError(
                f"particles must be {len(numbers)} different indices, one for each atomic number."
            )
        force.setParticles(chosen.tolist())
    force.setUsesPeriodicBoundaryConditions(bool(periodic))
    return force


class _Computation:
    def __init__(self, atoms: Atoms) -> None:
        self._atoms = atoms

    def __call__(self, state: Any) -> tuple[float, np.ndarray]:
        """In kJ/mol and kJ/mol/nm."""
        from openmm import OpenMMException
        from openmm.unit import angstrom

        atoms, positions = self._atoms, state.getPositions(asNumpy=True).value_in_unit(angstrom)
        if len(positions) != len(atoms):
            raise InputError(
                f"The force has {len(atoms)} atomic numbers, but the system {len(positions)} particles. Give "
                "one for each, or name the model's atoms with `particles`."
            )
        atoms.positions = positions
        try:
            atoms.cell, atoms.pbc = state.getPeriodicBoxVectors(asNumpy=True).value_in_unit(angstrom), True
        except OpenMMException:  # the force is not marked as periodic
            atoms.pbc = False
        return atoms.get_potential_energy() / _KJ_PER_MOL, atoms.get_forces() * (units.nm / _KJ_PER_MOL)
