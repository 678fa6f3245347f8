"""A trained model as an ASE calculator."""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator
from ase.stress import full_3x3_to_voigt_6_stress

from forcefield.data.frame import Frame
from forcefield.data.structure import electronic_state
from forcefield.errors import InputError, UncertaintyError, located, suggest
from forcefield.graph import Graph
from forcefield.hessian import hessian
from forcefield.integrations.loading import SKIN, Precision, fixed_potential
from forcefield.neighbors import Search
from forcefield.potential import Evaluator
from forcefield.schema import convert

_PROPERTIES = ("energy", "free_energy", "energies", "forces", "stress", "force_uncertainty")
_ORIGIN = "atoms"


def _state(atoms: Atoms) -> tuple[float, int | None]:
    """The charge and the multiplicity. Some of ASE's calculators take the charge from `initial_charges`."""
    info = atoms.info
    if atoms.has("initial_charges") and not {"charge", "total_charge"} & {str(key).lower() for key in info}:
        info = info | {"charge": np.round(atoms.get_initial_charges().sum())}
    return electronic_state(info, _ORIGIN)


def as_frame(atoms: Atoms, origin: str = _ORIGIN) -> Frame:
    """It shares the arrays of `atoms`."""
    charge, spin = _state(atoms)
    return Frame(
        atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, charge=charge, spin=spin, origin=origin
    )


class Calculator(calculator.Calculator):
    """Energies in eV, forces in eV/Å and, for a periodic cell, stress in eV/Å³.

    `dtype` is the network's precision; energies are always summed in float64. The charge and the spin
    multiplicity are read from `atoms.info`, and must be among those of the training data.
    A structure whose `force_uncertainty` exceeds `max_uncertainty` (eV/Å) raises an `UncertaintyError`.
    """

    implemented_properties = [*_PROPERTIES]  # noqa: RUF012 - ASE's

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        dtype: Precision = "float32",
        device: str | torch.device = "auto",
        max_uncertainty: float | None = None,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            known = ["model", "dtype", "device", "max_uncertainty"]
            raise InputError(f"Unknown argument '{name}'. {suggest(name, known)}")
        super().__init__()
        self._potential = fixed_potential(model, dtype, device)
        self._limit = convert(max_uncertainty, float | None, "max_uncertainty", (0, math.inf))
        if self._limit is not None:
            self._potential.required_uncertainty()
        if self._potential.electrostatics:
            self.implemented_properties = [*_PROPERTIES, "charges", "dipole"]
        # Who asked for the last structure's uncertainty will ask again, and is spared a second pass.
        self._was_asked = False

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._potential, frozen=True)

    @functools.cached_property
    def _search(self) -> Search:
        return Search(self._potential.cutoff, SKIN)

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own evaluator and search, which hold machine code and addresses."""
        return {name: value for name, value in vars(self).items() if name not in ("_evaluator", "_search")}

    def _get_name(self) -> str:
        return "forcefield"

    def set(self, **parameters: Any) -> dict[str, Any]:
        for name in parameters:
            raise InputError(
                f"'{name}' cannot be set. Make a new Calculator, or put charge and spin in atoms.info."
            )
        return {}

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """Exact, whatever `tol` is. ASE's own comparison does not look at `info`, and takes longer."""
        known = self.atoms
        if known is None:
            return list(calculator.all_changes)
        names = ("positions", "numbers", "cell", "pbc")
        changes = [name for name in names if not np.array_equal(getattr(atoms, name), getattr(known, name))]
        return changes if _state(atoms) == _state(known) else [*changes, "info"]

    def get_property(self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True) -> Any:
        value = super().get_property(name, atoms, allow_calculation)
        self._was_asked |= name == "force_uncertainty"
        return value

    def get_hessian(self, atoms: Atoms | None = None) -> np.ndarray:
        """[3N, 3N] eV/Å², in the order x, y and z of each atom. Constraints are not applied."""
        return hessian(self._evaluator, self._potential.prepare(as_frame(self._own(atoms))).structure)

    def _own(self, atoms: Atoms | None) -> Atoms:
        if (own := self.atoms if atoms is None else atoms) is None:
            raise InputError("The calculator has no atoms. Attach it with `atoms.calc = calculator`.")
        return own

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = (),
    ) -> None:
        self.results = {}
        self.atoms = own = self._own(atoms).copy()
        frame = as_frame(own)
        with located(_ORIGIN):
            neighbors = self._search(frame.positions, frame.cell, frame.pbc)
        batch = [self._potential.prepare(frame, neighbors)]
        is_wanted = self._was_asked or self._limit is not None or "force_uncertainty" in properties
        self._was_asked = False
        ((_, result),) = self._evaluator(Graph.of(batch), is_wanted).split(batch)
        doubts = result.force_uncertainty
        if doubts is not None and self._limit is not None and doubts.max() > self._limit:
            atom = int(doubts.argmax())
            message = (
                f"The force on atom {atom} ({own.symbols[atom]}) is uncertain by {doubts[atom]:.3g} eV/Å, "
                f"above max_uncertainty={self._limit:g}. Label this exception's `atoms`, and train on it."
            )
            raise UncertaintyError(message, own.copy(), doubts)
        self.results = {
            "energy": result.energy,
            "free_energy": result.energy,
            "energies": result.energies,
            "forces": result.forces,
        }
        extras = {"force_uncertainty": doubts, "charges": result.charges, "dipole": result.dipole}
        self.results |= {name: each for name, each in extras.items() if each is not None}
        if result.dipole is None and "dipole" in properties:
            raise calculator.PropertyNotImplementedError("a periodic structure has no dipole")
        if result.stress is not None:
            self.results["stress"] = full_3x3_to_voigt_6_stress(result.stress)
        elif "stress" in properties:
            raise calculator.PropertyNotImplementedError("stress needs a periodic cell with a volume")
