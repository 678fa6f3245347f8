"""The object that LAMMPS calls at every step, and the set-ups that it refuses."""

import dataclasses
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from ase import units
from ase.data import atomic_masses, chemical_symbols

from forcefield.errors import InputError, RunError
from forcefield.extras import require
from forcefield.graph import Graph
from forcefield.integrations.lammps.edges import Pairs, Part, folded, with_shell
from forcefield.potential import Evaluator, Potential

logger = logging.getLogger(__name__)

INSTALL = "conda install -c conda-forge lammps, and install forcefield-kit into that environment"

_ENERGY_UNITS = {"metal": 1.0, "real": units.kcal / units.mol}  # in eV; both have lengths in Å
_USUAL_SKIN = 2.0  # Å
_VIRIAL_FROM_FORCES = 2  # the bit of LAMMPS's vflag that needs no tally per pair


class PairStyle:
    """What ML-IAP calls a unified model. Only `error` is public."""

    ndescriptors = nparams = 1  # LAMMPS wants them, but nothing uses them

    def __init__(self, lmp: Any, potential: Potential, charge: float) -> None:
        if potential.electrostatics:
            raise InputError(
                "A model with electrostatics cannot run in LAMMPS, whose pair styles see only nearby atoms. "
                "Use ASE, OpenMM or i-PI, or train without model.electrostatics."
            )
        self._state = potential.domain.states.of_charge(charge)
        self.error: Exception | None = None
        self.is_used = False
        self.element_types, self.rcutfac = potential.elements, potential.cutoff / 2
        self._lmp, self._potential, self._evaluator = lmp, potential, Evaluator(potential, frozen=True)
        self._layers, self._ranks = potential.network.architecture.layers, None
        if lmp.extract_setting("world_size") > 1:
            require("mpi4py", "conda install -c conda-forge mpi4py")
            self._ranks = lmp.get_mpi_comm()
        self._needs_shell = self._ranks is not None and self._layers > 1

    def commands(self) -> list[str]:
        style = f'variable forcefield string "mliap unified EXISTS {int(self._needs_shell)}"'
        return [style, f"comm_modify cutoff {self._reach + _USUAL_SKIN:g}"] if self._needs_shell else [style]

    def compute_descriptors(self, data: Any) -> None:
        pass

    def compute_gradients(self, data: Any) -> None:
        pass

    def compute_forces(self, data: Any) -> None:
        with self._failing_together():
            unit = self._check_settings()
            ids = (
                self._lmp.numpy.extract_atom("id", nelem=data.ntotal)
                if data.ntotal
                else np.zeros(0, np.int64)
            )
            pairs = Pairs.of(data, ids)
            self._check_types(pairs)
            if self._needs_shell and data.vflag & ~_VIRIAL_FROM_FORCES:
                raise InputError(
                    "On several ranks the model gives only the total virial. Remove `compute stress/atom` "
                    "and `pair_modify nofdotr`, or run on one rank."
                )
        part = folded(pairs) if self._ranks is None else self._with_shell(pairs)
        with self._failing_together():
            energies, gradients = self._evaluate(pairs, part)
        data.energy, self.is_used = energies.sum() / unit, True
        if len(energies):
            data.eatoms = energies / unit
        if len(gradients):
            _add_forces(data, pairs, gradients / unit)

    @property
    def _reach(self) -> float:
        return self._layers * self._potential.cutoff

    def _evaluate(self, pairs: Pairs, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """The own atoms' energies [owned] in eV, and the gradient of their sum [pairs, 3] in eV/Å."""
        gradients = np.zeros_like(pairs.vectors)
        if not pairs.owned:
            return np.zeros(0), gradients
        with torch.no_grad():
            energies, gradients[part.pairs] = self._evaluator.along_edges(
                Graph.join([dataclasses.replace(part.structure, state=self._state)]), pairs.owned
            )
        if not np.isfinite(energies.numpy().sum() + gradients.sum()):
            raise RunError("The forces are not finite. Look for overlapping atoms, or shorten the timestep.")
        share = self._potential.baseline.state_energies[self._state] / self._lmp.get_natoms()
        return energies.numpy() + share, gradients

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

    def _check_settings(self) -> float:
        """Returns the energy unit in eV."""
        lmp = self._lmp
        if (name := lmp.extract_global("units")) not in _ENERGY_UNITS:
            raise InputError(f"The model cannot work in `units {name}`. Use `units metal` or `units real`.")
        if (
            lmp.extract_global("nbonds")
            and 0 in np.add(lmp.extract_global("special_lj"), lmp.extract_global("special_coul"))[1:]
        ):
            raise InputError("LAMMPS hides bonded atoms from the model. Use `special_bonds lj/coul 1 1 1`.")
        return _ENERGY_UNITS[name]

    def _check_types(self, pairs: Pairs) -> None:
        if not pairs.owned:
            return
        if not pairs.ids.all():
            raise InputError("The model needs atom IDs. Remove `atom_modify id no`.")
        own, symbols = pairs.centers[: pairs.owned], self._potential.elements
        species = np.full(self._lmp.extract_setting("ntypes") + 1, -1)
        species[self._lmp.numpy.extract_atom("type")[own]] = pairs.species[own]
        masses, usual = self._lmp.extract_atom("mass"), atomic_masses[self._potential.domain.numbers]
        for kind in np.flatnonzero(species >= 0) if masses else ():
            gaps, named = np.abs(masses[kind] / usual - 1), species[kind]
            if gaps.min() < 0.003 and gaps[named] > 0.1:  # isotopes and repartitioned masses pass
                raise InputError(
                    f"Type {kind} has the mass of {symbols[gaps.argmin()]}, but `pair_coeff` makes it "
                    f"{symbols[named]}. List the elements there in the order of the types, or mend `mass "
                    f"{kind}`."
                )

            nearest = int(np.abs(masses[kind] - atomic_masses).argmin())
            is_foreign = abs(masses[kind] / atomic_masses[nearest] - 1) < 0.001 and gaps[named] > 0.01
            if is_foreign and symbols[named] != "H" and not self.is_used:
                message = "Type %d has the mass of %s, but `pair_coeff` makes it %s."
                logger.warning(message, kind, chemical_symbols[nearest], symbols[named])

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
            forces[:, axis] += np.bincount(origins, part, len(forces)) - np.bincount(
                partners, part, len(forces)
            )
        gradients[ghostly] = 0
    data.update_pair_forces(gradients)
