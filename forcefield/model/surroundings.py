"""What the uncertainty needs to know of each atom's neighbours: means, counts and close contacts."""

from collections.abc import Callable

import numpy as np

from forcefield.data.batch import Batch
from forcefield.model.blocks.elements import bond_lengths
from forcefield.model.statistics import Statistics

_PAIR_CENTERS, _PAIR_WIDTH = np.linspace(0.9, 2.3, 8, dtype=np.float32), 0.2  # in bond lengths
_MOST_PARTNERS = 8  # elements with pair functions of their own; among more, most pairs are rare anyway
_CONTACT, _BOND = 0.9, 1.1  # bond lengths, within which the prior repels and a pair has been bonded
_UNSEEN = 0.9  # of the shortest distance in the data, for a pair that is no bond there
_REACH, _CROWDED = 0.005, 2.5  # the fewest and the most contacts per atom around one that is exempt
_FEW = 0.3  # such pairs for each contact, which squeezing a bond may bring about
_STRONG = 2.0  # typical forces, with which two atoms in contact are pushed apart


class Surroundings:
    """A batch's edges and predicted `forces` [atoms, 3], in eV/Å, for means over each atom's neighbours.

    If the batch has ghosts, `over_copies` sums values [atoms] over all copies of each atom.
    """

    def __init__(
        self,
        batch: Batch,
        forces: np.ndarray,
        cutoff: float,
        statistics: Statistics,
        over_copies: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        tensors = batch.species, batch.frame_of_atom, batch.receivers, batch.senders, batch.vectors
        self.species, self.frame_of_atom, self._receivers, self._senders, self._vectors = (
            each.numpy(force=True) for each in tensors
        )
        self._forces, self._cutoff, self._statistics = forces, cutoff, statistics
        self._owned, self._over_copies = batch.owned, over_copies
        self._distances = np.sqrt(squares(self._vectors))
        self._pairs = self.species[self._receivers] * len(statistics.numbers) + self.species[self._senders]
        self._bonds = self._distances / bond_lengths(statistics.numbers).ravel()[self._pairs]
        self._weights = (self._distances**-2 - cutoff**-2) ** 2
        self._totals = self._sum(self._weights)
        self.has_neighbors, self.typical = self._totals > 0, statistics.force_scale
        self.squared_forces = self.mean(squares(forces) / 3)  # of a component
        self.sizes = np.sqrt(self.squared_forces + self.typical**2)  # of the forces there and in the data

    def mean(self, values: np.ndarray) -> np.ndarray:
        """[atoms]: half an atom's own value, and half a mean of its neighbours' that favours the nearest."""
        others = self._sum(self._weights * self._complete(values)[self._senders])
        return (values + others / (self._totals + 1e-300)) / 2

    def with_pair_features(self, features: np.ndarray) -> np.ndarray:
        """[atoms, features + `pair_features`] float32. They count the neighbours by element and distance."""
        atoms, partners = len(self.species), pair_features(self._statistics) // len(_PAIR_CENTERS)
        rows = self._receivers * partners + self.species[self._senders] % partners
        fading, bonds = (1 - (self._distances / self._cutoff) ** 2) ** 2, self._bonds.astype(np.float32)
        counts = [
            np.bincount(rows, fading * np.exp(-0.5 * ((bonds - each) / _PAIR_WIDTH) ** 2), atoms * partners)
            for each in _PAIR_CENTERS
        ]
        return np.hstack([features, *(each.reshape(atoms, partners) for each in counts)], dtype=np.float32)

    def limits(self, share: float) -> np.ndarray:
        """[atoms] eV/Å: that share of the `sizes`, and infinite around a close contact that is repelled.

        That is a kind of bond that the data have, squeezed beyond them. However large its error, a strong
        repulsion leads back to the data. It does not where other pairs are too close as well, or all bonds.
        """
        closest = self._statistics.shortest_distances / bond_lengths(self._statistics.numbers)
        bonded = closest <= np.maximum(_BOND, closest.min(axis=0))  # a metal's bonds may all be longer
        is_bond, shortest = (bonded | bonded.T).ravel()[self._pairs], closest.ravel()[self._pairs]
        close = np.flatnonzero(is_bond & (self._bonds < np.minimum(shortest, _CONTACT)))
        apart = self._forces[self._senders[close]] - self._forces[self._receivers[close]]
        pushes = np.einsum("ij,ij->i", apart, self._vectors[close]) / self._distances[close]
        if not close.size and self._over_copies is None:  # ranks must all take the means
            return share * self.sizes
        squeezed, repelled, others = (
            self.mean(self.mean(np.bincount(self._receivers[edges], minlength=len(self.species))))
            for edges in (
                close,
                close[pushes > _STRONG * self.typical],
                ~is_bond & (self._bonds < _UNSEEN * shortest),
            )
        )
        is_exempt = (repelled > np.maximum(_REACH, others / _FEW)) & (squeezed < _CROWDED)
        return np.where(is_exempt, np.inf, share * self.sizes)

    def _sum(self, by_edge: np.ndarray) -> np.ndarray:
        return np.bincount(self._receivers, by_edge, len(self.species))

    def _complete(self, values: np.ndarray) -> np.ndarray:
        """A ghost lacks some of its neighbours, so it takes its owner's value."""
        if self._over_copies is None or self._owned is None:
            return values
        return self._over_copies(np.where(np.arange(len(values)) < self._owned, values, 0))


def pair_features(statistics: Statistics) -> int:
    elements = len(statistics.numbers)
    return len(_PAIR_CENTERS) * (elements if elements <= _MOST_PARTNERS else 1)


def squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
