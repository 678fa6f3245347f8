"""The object that LAMMPS calls at every step."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from ase import Atoms, units
from torch import Tensor

from forcefield.data.batch import Batch, Graph
from forcefield.data.frame import Frame
from forcefield.data.structure import frame_of
from forcefield.errors import InputError, RunError, located
from forcefield.integrations.lammps import checks
from forcefield.integrations.lammps.edges import Pairs, Part, folded, with_shell
from forcefield.integrations.lammps.system import System
from forcefield.model.guard import Guard, MaxUncertainty
from forcefield.model.potential import Potential

INSTALL = "conda install -c conda-forge lammps, and install forcefield-kit into that environment"

_ENERGY_UNITS = {"metal": 1.0, "real": units.kcal / units.mol}  # in eV; both have lengths in Å
_USUAL_SKIN = 2.0  # Å
_VIRIAL_FROM_FORCES, _VIRIAL_PER_ATOM = 2, 4 | 8  # bits of LAMMPS's vflag; the first needs no sum per pair
_CHECK_STRIDE = 20  # steps between two searches for hidden pairs


class PairStyle:
    """What ML-IAP calls a unified model. Only `error` is public."""

    ndescriptors = nparams = 1  # LAMMPS wants them, but nothing uses them

    def __init__(
        self, lmp: Any, potential: Potential, stated: Mapping[str, float], ranks: Any, limit: MaxUncertainty
    ) -> None:
        """`stated` has the charge and the spin, if given. `ranks` is an MPI communicator, or None for one."""
        if not potential.is_local:
            raise InputError(
                "A model with electrostatics cannot run in LAMMPS, whose pair styles see only nearby atoms. "
                "Use ASE, OpenMM or i-PI, or train without model.electrostatics."
            )
        if potential.dispersion:
            raise InputError(
                "A model with dispersion cannot run in LAMMPS, which shows it only nearby atoms. Use ASE, "
                "OpenMM or i-PI, or train without model.dispersion."
            )
        if ranks is not None and math.isinf(potential.receptive_field):
            raise InputError("On several ranks, a network must state its receptive_field.")
        self._stated, self._has_heat_flux = stated, checks.heat_flux_detector(lmp)
        self._info = stated  # of a frame with its state
        self._contents: tuple[float, ...] = ()
        self._state, self._state_energy, self._calls = 0, 0.0, 0
        self.error: Exception | None = None
        self.is_used, self._guard = False, Guard(potential, limit)
        self.element_types, self.rcutfac = potential.elements, potential.cutoff / 2
        self._lmp, self._potential, self._ranks = lmp, potential.frozen(), ranks
        self._layers = 1 if ranks is None else math.ceil(potential.receptive_field / potential.cutoff - 1e-9)
        self._needs_shell = self._layers > 1

    def commands(self) -> list[str]:
        style = f'variable forcefield string "mliap unified EXISTS {int(self._needs_shell)}"'
        return [style, f"comm_modify cutoff {self._reach + _USUAL_SKIN:g}"] if self._needs_shell else [style]

    def compute_descriptors(self, data: Any) -> None:
        pass

    def compute_gradients(self, data: Any) -> None:
        pass

    def compute_forces(self, data: Any) -> None:
        with self._failing_together():
            unit = self._energy_unit()
            count = data.ntotal
            ids = self._lmp.numpy.extract_atom("id", nelem=count) if count else np.zeros(0, np.int64)
            pairs = Pairs.of(data, ids)
            if self._is_check_due():
                checks.check_types(self._lmp, pairs, self._potential.statistics.numbers)
                checks.check_pairs(self._lmp, pairs, self._potential.cutoff)
            if data.vflag & _VIRIAL_PER_ATOM and self._has_heat_flux():
                raise InputError(
                    "The model's virials per atom are not those that a heat flux needs. Remove `compute "
                    "heat/flux`, and get a conductivity from `fix thermal/conductivity` or `fix ehex`."
                )
            if self._needs_shell and data.vflag & ~_VIRIAL_FROM_FORCES:
                raise InputError(
                    "On several ranks the model gives only the total virial. Remove `compute stress/atom` "
                    "and `pair_modify nofdotr`, or run on one rank."
                )
        part = folded(pairs) if self._ranks is None else self._with_shell(pairs)
        with self._failing_together():
            contents = self._contents
            self._choose_state(pairs)
            is_guarded = self._guard.is_due(self._is_start() or contents != self._contents)
            batch = self._batch(pairs, part)
            energies, gradients, features = self._evaluate(pairs, part, batch, is_guarded)
        if is_guarded:
            with self._failing_together():
                system = System(self._lmp, self._ranks, pairs, part)
                system.check(self._guard, self._potential, batch, features, gradients, self._info)
        data.energy, self.is_used = energies.sum() / unit, True
        if len(energies):
            data.eatoms = energies / unit
        if len(gradients):
            _add_forces(data, pairs, gradients / unit)

    @property
    def _reach(self) -> float:
        return self._layers * self._potential.cutoff

    def _is_start(self) -> bool:
        """Of a run or a minimisation."""
        return self._lmp.extract_setting("neigh_ago") == 0 and self._lmp.get_thermo("nbuild") == 0

    def _is_check_due(self) -> bool:
        """At the start of a run, where a list that LAMMPS has left unwatched is oldest, and now and then."""
        age, every, delay = (self._lmp.extract_setting(f"neigh_{name}") for name in ("ago", "every", "delay"))
        self._calls += 1
        is_oldest = age > 0 and (age < delay or every > 1) and age + 1 >= delay and (age + 1) % every == 0
        return self._is_start() or is_oldest or self._calls % _CHECK_STRIDE == 0

    def _choose_state(self, pairs: Pairs) -> None:
        """By the rule for any structure, with LAMMPS's `q` as the initial charges. Atoms may come and go."""
        own, statistics = pairs.centers[: pairs.owned], self._potential.statistics
        has_charges = pairs.owned and self._lmp.extract_setting("q_flag")
        charge = self._lmp.numpy.extract_atom("q")[own].sum() if has_charges else 0.0
        totals = np.append(np.bincount(pairs.species[own], minlength=len(statistics.numbers)), charge)
        totals = totals if self._ranks is None else self._ranks.allreduce(totals)
        if (contents := tuple(totals.round(3))) == self._contents or not totals[:-1].any():
            return
        atoms = Atoms(statistics.numbers.repeat(totals[:-1].astype(int)), info=dict(self._stated))
        atoms.pbc = self._lmp.extract_box()[5]
        atoms.set_initial_charges(np.full(len(atoms), totals[-1] / len(atoms)))
        with located("The system in LAMMPS"):
            self._state = statistics.states.of(frame := frame_of(atoms, "its atoms"))
        self._info = {"charge": frame.charge, **self._stated}
        self._contents, self._state_energy = contents, self._potential.state_energy(self._state) / len(atoms)

    def _batch(self, pairs: Pairs, part: Part) -> Batch:
        numbers, nowhere = self._potential.statistics.numbers[part.species], np.zeros((3, 3))
        frame = Frame(numbers, nowhere[:0], nowhere, np.zeros(3, bool))
        graph = Graph(frame, part.species, part.neighbors, state=self._state)
        return dataclasses.replace(Batch.of([graph]), owned=pairs.owned)

    def _evaluate(
        self, pairs: Pairs, part: Part, batch: Batch, with_features: bool
    ) -> tuple[np.ndarray, np.ndarray, Tensor]:
        """The own atoms' energies [owned] in eV, their sum's gradient [pairs, 3] in eV/Å, and features."""
        gradients, features = np.zeros_like(pairs.vectors), torch.zeros(0, 0)
        if not pairs.owned:
            return np.zeros(0), gradients, features
        found = self._potential.gradient(batch, ["features"] * with_features)
        energies = found.outputs["energies"].cpu().numpy()[: pairs.owned]
        gradients[part.pairs] = found.by_vectors.cpu()
        if not np.isfinite(energies.sum() + gradients.sum()):
            raise RunError(f"The forces are not finite. {checks.COLLAPSE}")
        return energies + self._state_energy, gradients, found.outputs.get("features", features)

    def _with_shell(self, pairs: Pairs) -> Part:
        """LAMMPS does not tell how deep its ghosts reach, so each is compared with its owner."""
        assert self._ranks is not None
        part, inner = with_shell(pairs, self._layers)
        if not self._needs_shell:
            return part
        weights, own = pairs.weights(self._potential.cutoff), pairs.centers[: pairs.owned]
        mine, owners = np.zeros((2, max(self._ranks.allgather(int(pairs.ids.max(initial=0)))) + 1))
        mine[pairs.ids[own]] = weights[own]
        self._ranks.Allreduce(mine, owners)
        with self._failing_together():
            if not np.allclose(weights[inner], owners[pairs.ids[inner]], rtol=0, atol=1e-6):
                raise InputError(
                    f"On several ranks the model needs all ghost atoms within {self._reach:g} Å, with their "
                    "neighbours. Use `pair_style ${forcefield}`, and `comm_modify cutoff "
                    f"{self._reach + _USUAL_SKIN:g}`, or more if the skin exceeds {_USUAL_SKIN:g} Å."
                )
        return part

    def _energy_unit(self) -> float:
        """In eV."""
        if (name := self._lmp.extract_global("units")) not in _ENERGY_UNITS:
            raise InputError(f"The model cannot work in `units {name}`. Use `units metal` or `units real`.")
        return _ENERGY_UNITS[name]

    @contextmanager
    def _failing_together(self) -> Iterator[None]:
        """LAMMPS would wait for ever for a rank that goes on alone."""
        error = None
        try:
            yield
        except Exception as caught:
            error = caught
        errors = [error] if self._ranks is None else [error, *self._ranks.allgather(error)]
        self.error = next(filter(None, errors), None)
        if self.error:
            raise self.error


def _add_forces(data: Any, pairs: Pairs, gradients: np.ndarray) -> None:
    """`gradients` [pairs, 3] is spent. Releases of LAMMPS differ in whether they apply those of ghosts."""
    ghostly = slice(pairs.receivers.searchsorted(pairs.owned), None)
    if len(partners := pairs.partners[ghostly]):
        origins, forces = pairs.centers[pairs.receivers[ghostly]], data.f
        for axis, part in enumerate(gradients[ghostly].T):
            gained, lost = (np.bincount(atoms, part, len(forces)) for atoms in (origins, partners))
            forces[:, axis] += gained - lost
        gradients[ghostly] = 0
    data.update_pair_forces(gradients)
