"""A trained model as an OpenMM force."""

import gc
import math
import sys
import traceback
import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.data import chemical_symbols

from forcefield.data.neighbors import find_neighbors, has_fragments
from forcefield.data.structure import frame_of, state_info
from forcefield.errors import InputError, UncertaintyError, refuse_unknown, require
from forcefield.integrations.ase import Calculator
from forcefield.model.guard import MaxUncertainty
from forcefield.model.loading import ModelLike, Precision
from forcefield.storage.schema import convert

__all__ = ["create_force"]

_KJ_PER_MOL = units.kJ / units.mol
_NO_BOX = 20 * np.eye(3)  # Å, what a system has until it is given one
_CONTACT = 4.0  # Å, within which the atoms of a molecule or a cluster hang together
_JUMP = 1.0  # Å, more than an atom moves in a step, and less than by wrapping
_REMEDY = (
    "Give create_force periodic=True to use the box, or periodic=False if the model's atoms are never "
    "wrapped and shall see no images."
)


def create_force(
    model_path: ModelLike,
    atomic_numbers: Sequence[int],
    *,
    particles: Sequence[int] | None = None,
    periodic: bool | None = None,
    charge: float = 0,
    spin: int | None = None,
    dtype: Precision = "float32",
    device: str = "auto",
    max_uncertainty: MaxUncertainty = "auto",
    dispersion: str | None = None,
    **unknown: Any,
) -> Any:
    """An `openmm.PythonForce` on the whole system, or on its `particles`, whose elements are listed in order.

    `periodic` says whether it uses the system's box, and must be given unless these atoms are one molecule
    or cluster in a system without a box. `charge` and `spin` are those of these atoms.
    """
    refuse_unknown(unknown, create_force)
    openmm = require("openmm", "pip install openmm")
    if not hasattr(getattr(openmm, "PythonForce", None), "setParticles"):
        raise InputError(
            f"This needs OpenMM 8.6 or later, not {openmm.__version__}: pip install --upgrade openmm"
        )
    numbers = _integers(atomic_numbers)
    if not numbers or not 1 <= min(numbers) <= max(numbers) < len(chemical_symbols):
        raise InputError("atomic_numbers must list one integer per atom, such as [8, 1, 1].")
    periodic = convert(bool(periodic) if periodic in (0, 1) else periodic, bool | None, "periodic")
    atoms = Atoms(numbers, info=state_info(charge, spin, "create_force"))
    atoms.calc = calculator = Calculator(
        model_path, dtype, device, max_uncertainty, relative_energies=True, dispersion=dispersion
    )
    calculator.potential.check_atoms(frame_of(atoms, "create_force"))
    force = openmm.PythonForce(_Computation(atoms, periodic is None, dtype))
    if particles is not None:
        chosen = _integers(particles)
        if not len(chosen) == len({*chosen}) == len(numbers) or min(chosen) < 0:
            raise InputError(
                f"particles must be {len(numbers)} different indices, one for each atomic number."
            )
        force.setParticles(chosen)
    force.setUsesPeriodicBoundaryConditions(bool(periodic))
    return force


def _integers(given: Any) -> list[int]:
    """Empty unless it holds nothing else."""
    items = [*given] if np.iterable(given) else []
    return [*map(int, items)] if all(np.issubdtype(type(each), np.integer) for each in items) else []


def _is_minimizing() -> bool:
    """OpenMM does not tell a force why it is called, and on a GPU calls it from another thread."""
    from openmm import LocalEnergyMinimizer

    calls = (call for last in sys._current_frames().values() for call, _ in traceback.walk_stack(last))
    return any(each.f_code is LocalEnergyMinimizer.minimize.__code__ for each in calls)


class _Computation:
    """OpenMM shows the box only to a force that is marked as periodic.

    That mark cannot be the default, as reporters would then wrap the atoms of any system into a box of 2 nm.
    """

    def __init__(self, atoms: Atoms, must_check: bool, dtype: Precision) -> None:
        self._atoms, self._must_check = atoms, must_check
        self._mark = uuid.uuid4().hex  # by which its force is known, in a copy of a system too
        self._systems: list[weakref.ref[Any]] = []
        self._accepted: np.ndarray | None = None  # the latest positions that passed the check
        self._energy = math.inf  # eV, the latest of a structure that passed all checks
        self._unguarded = Calculator(
            potential := atoms.calc.potential, dtype, potential.device, None, relative_energies=True
        )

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
        calculator = atoms.calc
        try:
            if self._must_check and not atoms.pbc.any():
                self._refuse_a_box()
                self._refuse_pieces(positions)
            self._energy = atoms.get_potential_energy()
        except (InputError, UncertaintyError) as error:
            # A line search tries steps of up to 1 nm, and takes back those that raise the energy.
            calculator = self._unguarded
            if not (_is_minimizing() and calculator.get_potential_energy(atoms) > self._energy):
                # OpenMM keeps only an exception's text.
                error.args = (
                    str(error).replace("the error's `atoms`", "the context's positions"),
                    *error.args[1:],
                )
                raise
        energy, forces = calculator.get_potential_energy(atoms), calculator.get_forces(atoms)
        return energy / _KJ_PER_MOL, forces * (units.nm / _KJ_PER_MOL)

    def _refuse_pieces(self, positions: np.ndarray) -> None:
        """Wrapping leaves a molecule in pieces, wherever the box is set. Dynamics may take it apart."""
        if self._accepted is None or np.abs(positions - self._accepted).max() > _JUMP:
            near = find_neighbors(positions, np.zeros((3, 3)), np.zeros(3, bool), _CONTACT)
            if has_fragments(near, len(positions)):
                raise InputError(f"The model's atoms lie in pieces, as if wrapped into a box. {_REMEDY}")
        self._accepted = positions

    def _refuse_a_box(self) -> None:
        """A solid's positions do not show that it is periodic. Only its system, a Python object, does."""
        import openmm

        self._systems = self._systems or [
            weakref.ref(each)
            for each in gc.get_objects()
            if issubclass(type(each), openmm.System) and any(map(self._is_own, each.getForces()))
        ]
        for system in filter(None, (each() for each in self._systems)):
            box = [each.value_in_unit(openmm.unit.angstrom) for each in system.getDefaultPeriodicBoxVectors()]
            # If the model has all particles, no other force is there to say that the box is meant.
            is_meant = system.getNumParticles() == len(self._atoms) and not np.array_equal(box, _NO_BOX)
            if is_meant or system.usesPeriodicBoundaryConditions():
                raise InputError(f"The system has a periodic box. {_REMEDY}")

    def _is_own(self, force: Any) -> bool:
        from openmm import ATMForce, CustomCVForce, OpenMMException, PythonForce, XmlSerializer

        with suppress(OpenMMException):  # another Python force may have no serial form
            may_hold_it = isinstance(force, PythonForce | CustomCVForce | ATMForce)
            text = XmlSerializer.serialize(force) if may_hold_it else ""
            return self._mark.encode().hex() in text.lower()
        return False
