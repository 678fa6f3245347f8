"""A trained model as an ASE calculator."""

import functools
import itertools
import operator
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ase import Atoms
from ase.calculators import calculator
from ase.cell import Cell
from ase.outputs import all_outputs

from forcefield.data.batch import Graph
from forcefield.data.frame import Frame
from forcefield.data.properties import PROPERTIES, UNCERTAINTIES
from forcefield.data.structure import STATE_ARRAYS, describes, frame_of
from forcefield.errors import InputError, UncertaintyError, refuse_unknown
from forcefield.model.evaluator import Evaluator
from forcefield.model.forces import PER_ATOM_PARTS
from forcefield.model.guard import Guard, MaxUncertainty
from forcefield.model.hessian import hessian
from forcefield.model.loading import ModelLike, Precision, as_potential
from forcefield.storage.schema import convert

_ENERGIES = ("energy", "free_energy", "energies", "energy_terms", "energy_uncertainty")
_PROPERTIES = (*_ENERGIES, "forces", "stress", "stresses", "force_uncertainty")
_GEOMETRY = ("positions", "numbers", "cell", "pbc")
_ORIGIN = "atoms"
_VOIGT = np.array([0, 1, 2, 1, 0, 0]), np.array([0, 1, 2, 2, 2, 1])
_HELD = {np.ndarray, Cell, dict, list}  # what `Atoms` hold that can change in place
_JERK = 0.04  # Å; no atom's step differs from its last by as much in dynamics


def _geometry(atoms: Atoms) -> tuple[bytes, ...]:
    positions, numbers = atoms.arrays["positions"], atoms.arrays["numbers"]
    return positions.tobytes(), numbers.tobytes(), atoms.cell.array.tobytes(), atoms.pbc.tobytes()


def _largest(array: np.ndarray) -> float:
    sizes = np.abs(array)
    return sizes.item(sizes.argmax())  # `max` is slower on a small array


def _state(atoms: Atoms) -> tuple[float, int | None]:
    if not any(map(describes, atoms.info)) and atoms.arrays.keys().isdisjoint(STATE_ARRAYS):
        return 0, None
    frame = frame_of(atoms, _ORIGIN)
    return frame.charge, frame.spin


class _Unavailable(InputError, calculator.PropertyNotImplementedError):
    """ASE's writers and sums of calculators catch the second."""


def _snapshot(atoms: Atoms) -> Atoms:
    """As `atoms.copy()`, which takes a sixth of a small structure's call."""
    twin = object.__new__(type(atoms))
    twin.__dict__ = {name: each.copy() if type(each) in _HELD else each for name, each in vars(atoms).items()}
    twin.arrays, twin.calc = {name: each.copy() for name, each in atoms.arrays.items()}, None
    return twin


class _Path:
    """Tells the next step of a trajectory from a new structure."""

    def __init__(self) -> None:
        self._last: Frame | None = None
        self._system: tuple = ()
        self._step: np.ndarray | float = 0.0

    def breaks_at(self, graph: Graph) -> bool:
        last, system, step, new = self._last, self._system, self._step, graph.frame
        self._last, self._step = new, 0.0
        self._system = graph.state, graph.species.tobytes(), new.pbc.tobytes()
        if last is None or system != self._system:
            return True
        self._step = moves = new.positions - last.positions
        if (jerk := _largest(moves - step)) > 1 and graph.volume:  # some engines wrap atoms into the cell
            moves -= (np.round(moves @ np.linalg.pinv(new.cell)) * new.pbc) @ new.cell
            jerk = _largest(moves - step)
        is_strained = new.cell.tobytes() != last.cell.tobytes() and _largest(new.cell - last.cell) > _JERK
        return jerk > _JERK or is_strained


class _Results(dict[str, Any]):
    """ASE refuses results whose names it does not know, so ours are found by name but never listed."""

    def __init__(self, results: Mapping[str, Any]) -> None:
        super().__init__({name: each for name, each in results.items() if name in all_outputs})
        self._all = results

    def __missing__(self, name: str) -> Any:
        return self._all[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or (name in self._all and name not in all_outputs)


class Calculator(calculator.Calculator):
    """Energies in eV, forces in eV/Å and, for a periodic cell, stress in eV/Å³.

    `dtype` is the network's precision; energies are always summed in float64. The charge and the spin
    multiplicity are read from `atoms.info`, and must be among those of the training data.
    A structure whose `force_uncertainty` exceeds `max_uncertainty` raises an `UncertaintyError`. That limit
    is in eV/Å, or "auto" for forces that have no meaning, or None.
    An energy that the training data fix only up to a constant is refused, unless `relative_energies`.
    `dispersion` adds D3(BJ) for that functional, such as "pbe", unless the model includes it already.
    """

    implemented_properties = [*_PROPERTIES]  # noqa: RUF012 - ASE's

    def __init__(
        self,
        model: ModelLike | None = None,
        dtype: Precision = "float32",
        device: str | torch.device = "auto",
        max_uncertainty: MaxUncertainty = "auto",
        relative_energies: bool = False,
        dispersion: str | None = None,
        **unknown: Any,
    ) -> None:
        refuse_unknown(unknown, Calculator)
        super().__init__()
        self._lock = threading.RLock()  # a call spans several steps on `atoms` and `results`
        self._is_relative = convert(relative_energies, bool, "relative_energies")
        self.potential = as_potential(model, dtype or "float32", device, dispersion)
        self._guard, self._path = Guard(self.potential, max_uncertainty), _Path()
        self.implemented_properties = [*dict.fromkeys([*self.potential.properties, *_PROPERTIES])]
        # Who asked for the last structure's uncertainty will ask again, and is spared a second pass.
        self._was_asked = False
        self._refusal: str | None = None  # of the energies of the present trajectory

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.potential)

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own evaluator, which holds machine code and addresses."""
        return {name: value for name, value in vars(self).items() if name not in ("_evaluator", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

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
        atoms, known = self._own(atoms), self.atoms
        if known is None:
            return list(calculator.all_changes)
        if (new := _geometry(atoms)) != (old := _geometry(known)):
            return [*itertools.compress(_GEOMETRY, map(operator.ne, new, old))]
        return [] if _state(atoms) == _state(known) else ["info"]

    def get_property(self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True) -> Any:
        with self._lock:
            value = super().get_property(name, atoms, allow_calculation)
            self._was_asked |= name in UNCERTAINTIES
            return value

    def calculate_properties(self, atoms: Atoms, properties: Sequence[str]) -> Any:
        with self._lock:
            return super().calculate_properties(atoms, properties)

    def reset(self) -> None:
        with self._lock:
            super().reset()

    def get_hessian(self, atoms: Atoms | None = None) -> np.ndarray:
        """[3N, 3N] eV/Å², in the order x, y and z of each atom. Constraints are not applied."""
        with self._lock:
            frame = frame_of(self._own(atoms), _ORIGIN)
            self.get_property("forces", atoms)  # for the guard
            return hessian(self._evaluator.potential, self.potential.prepare(frame))

    def _own(self, atoms: Atoms | None) -> Atoms:
        if (own := self.atoms if atoms is None else atoms) is None:
            raise InputError("The calculator has no atoms. Attach it with `atoms.calc = calculator`.")
        if not isinstance(own, Atoms):
            raise InputError(f"atoms must be ASE's Atoms, not {type(own).__name__}. A Frame has to_atoms().")
        return own

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = (),
    ) -> None:
        with self._lock:
            self.results = {}
            self.atoms = _snapshot(self._own(atoms))
            self._calculate(self.atoms, properties)

    def _calculate(self, own: Atoms, properties: Sequence[str]) -> None:
        if self.potential.dispersion and (parts := [name for name in PER_ATOM_PARTS if name in properties]):
            reason = "the dispersion has no parts per atom"
            raise _Unavailable(f"There are no '{parts[0]}', as {reason}. Ask for the whole structure's.")
        graph, wanted = self._evaluator.prepare(frame_of(own, _ORIGIN)), {*properties}
        if "energy_uncertainty" in wanted and "energy_uncertainty" not in self.potential.properties:
            raise InputError("This model has no uncertainty of energies. Train one on energies and forces.")
        if (is_new := self._path.breaks_at(graph)) and not self._is_relative:
            self._refusal = self.potential.energy_refusal(graph)
        if self._guard.is_due(is_new) or self._was_asked:
            wanted.add("force_uncertainty")
        self._was_asked = False
        result = self._evaluator(graph, wanted)
        if result.force_uncertainty is not None:
            try:
                self._guard.check(result.force_uncertainty, result.auto_limits, own.copy)
            except UncertaintyError:
                if self._guard.limit != "auto" or not {*properties} <= {*UNCERTAINTIES}:
                    raise
                self.results = _Results({name: getattr(result, name) for name in properties})  # which hold
                return
        results = vars(result) | {"free_energy": result.energy}
        if "energy_terms" in wanted:
            results["energy_terms"] = self._evaluator.potential.energy_terms(graph, result.energy)
        for name in filter(results.__contains__, ("stress", "stresses")):
            results[name] = results[name][..., *_VOIGT]
        for name in _ENERGIES if self._refusal else ():
            results.pop(name, None)
        self.results = _Results(results)
        if self._refusal and not wanted.isdisjoint(_ENERGIES):
            raise InputError(self._refusal)
        for name in properties:
            if (row := PROPERTIES.get(name)) and not row.exists_at(graph.volume):
                needs = "periodic cell with a volume" if row.periodic else "structure that is not periodic"
                raise calculator.PropertyNotImplementedError(f"{name} needs a {needs}")
