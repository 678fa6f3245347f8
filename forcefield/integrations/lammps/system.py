"""The atoms of all ranks together, for the guard. An atom's neighbours may belong to another rank."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import Atoms
from torch import Tensor

from forcefield.data.batch import Batch
from forcefield.integrations.lammps.edges import Pairs, Part
from forcefield.model.estimator import Surroundings
from forcefield.model.guard import Guard
from forcefield.model.potential import Potential


class System:
    """Every rank calls its methods, in the same order. `ranks` is an MPI communicator, or None for one."""

    def __init__(self, lmp: Any, ranks: Any, pairs: Pairs, part: Part) -> None:
        self._lmp, self._ranks, self._part, self._owned = lmp, ranks, part, pairs.owned
        self._ids = pairs.ids[part.places]
        self._order = np.argsort(ids := self._joined(self._ids[: pairs.owned]))
        self._size = int(ids.max(initial=0)) + 1

    def check(
        self,
        guard: Guard,
        potential: Potential,
        batch: Batch,
        features: Tensor,
        gradients: np.ndarray,
        state: Mapping[str, float],
    ) -> None:
        """`gradients` [pairs, 3] are in eV/Å. An error counts the atoms by rising ID, from zero."""
        near, count = self._part.neighbors, len(self._ids)
        parts = [
            np.bincount(near.receivers, each, count) - np.bincount(near.senders, each, count)
            for each in gradients[self._part.pairs].T
        ]
        forces = np.column_stack([self._over_copies(each) for each in parts])
        found = potential.estimator(Surroundings.of(batch, forces, features), False, self._from_owners)
        if self._size > 1:
            frame = functools.partial(self._frame, potential, state)
            guard.check(self._of_all(found.force_uncertainty), self._of_all(found.auto_limits), frame)

    def _from_owners(self, rows: np.ndarray) -> None:
        """A ghost lacks some of its neighbours, so its row of [atoms, width] takes its owner's values."""
        rows[self._owned :] = 0
        for column in rows.T:
            column[:] = self._over_copies(column)

    def _over_copies(self, values: np.ndarray) -> np.ndarray:
        """[atoms of the part]: the sums over each atom and its ghosts on all ranks."""
        sums = np.bincount(self._ids, values, self._size).astype(float)
        return (sums if self._ranks is None else self._ranks.allreduce(sums))[self._ids]

    def _joined(self, own: np.ndarray) -> np.ndarray:
        return own if self._ranks is None else np.concatenate(self._ranks.allgather(own))

    def _of_all(self, values: np.ndarray) -> np.ndarray:
        return self._joined(values[: self._owned])[self._order]

    def _frame(self, potential: Potential, state: Mapping[str, float]) -> Atoms:
        low, high, xy, yz, xz, pbc, _ = self._lmp.extract_box()
        places = self._part.places[: self._owned]
        positions = self._lmp.numpy.extract_atom("x")[places] - low if self._owned else np.zeros((0, 3))
        cell = np.diag(np.subtract(high, low)) + [[0, 0, 0], [xy, 0, 0], [xz, yz, 0]]  # noqa: RUF005
        numbers = self._of_all(potential.statistics.numbers[self._part.species])
        atoms = Atoms(numbers, self._of_all(positions), cell=cell, pbc=pbc, info=dict(state))
        atoms.new_array("id", self._of_all(self._ids))
        return atoms
