"""From the neighbour list of LAMMPS, which has ghost atoms, to a structure that the model takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forcefield.data.neighbors import Neighbors


@dataclass(frozen=True, eq=False)
class Pairs:
    """Views of one step's list. Its centres are this rank's own atoms and then, if asked for, its ghosts."""

    owned: int
    centers: np.ndarray  # [centres] places among the atoms of this rank
    receivers: np.ndarray  # [pairs] positions in `centers`, rising
    partners: np.ndarray  # [pairs] places
    vectors: np.ndarray  # [pairs, 3] Å
    species: np.ndarray  # [places]
    ids: np.ndarray  # [places], the same for an atom and its ghosts

    @classmethod
    def of(cls, data: Any, ids: np.ndarray) -> "Pairs":
        """LAMMPS cannot show an empty array."""
        none = np.zeros(0, np.int64)
        centers, counts = (data.iatoms, data.numneighs) if data.natomneigh else (none, none)
        partners, vectors = (data.jatoms, data.rij) if data.npairs else (none, np.zeros((0, 3)))
        receivers, species = np.arange(len(centers)).repeat(counts), data.elems if data.ntotal else none
        return cls(data.nlistatoms, centers, receivers, partners, vectors, species, ids)

    def weights(self, cutoff: float) -> np.ndarray:
        """[places]: a sum over each atom's listed neighbours, which tells whether any is missing."""
        terms = cutoff**2 - np.einsum("ij,ij->i", self.vectors, self.vectors)
        return np.bincount(self.centers[self.receivers], terms, len(self.ids))


@dataclass(frozen=True, eq=False)
class Part:
    """The first `Pairs.owned` of its atoms are those whose energies count."""

    species: np.ndarray  # [atoms]
    neighbors: Neighbors
    pairs: slice | np.ndarray  # those that became its edges
    places: np.ndarray  # [atoms]


def folded(pairs: Pairs) -> Part:
    """For a rank that owns every atom: each ghost stands for its owner."""
    own, used = pairs.centers[: pairs.owned], slice(pairs.receivers.searchsorted(pairs.owned))
    owners = np.zeros(pairs.ids.max(initial=0) + 1, np.int64)
    owners[pairs.ids[own]] = np.arange(len(own))
    neighbors = Neighbors(pairs.receivers[used], owners[pairs.ids][pairs.partners[used]], pairs.vectors[used])
    return Part(pairs.species[own].astype(np.int64), neighbors, used, own)


def with_shell(pairs: Pairs, layers: int) -> tuple[Part, np.ndarray]:
    """For one of several ranks: its atoms, and the ghosts that their messages pass through.

    Also gives a mask [places] of the atoms whose neighbours must all be there.
    """
    own, origins = pairs.centers[: pairs.owned], pairs.centers[pairs.receivers]
    reached = np.zeros(len(pairs.ids), bool)
    reached[own] = True
    for _ in range(layers):
        inner, used = reached.copy(), reached[origins]
        reached[pairs.partners[used]] = True
    # Centres keep their order, so that the receivers still rise.
    listed = pairs.centers[reached[pairs.centers]]
    reached[listed] = False
    places, numbers = np.concatenate([listed, np.flatnonzero(reached)]), np.zeros(len(reached), np.int64)
    assert np.array_equal(places[: len(own)], own)
    numbers[places] = np.arange(len(places))
    neighbors = Neighbors(numbers[origins[used]], numbers[pairs.partners[used]], pairs.vectors[used])
    return Part(pairs.species[places].astype(np.int64), neighbors, used, places), inner
