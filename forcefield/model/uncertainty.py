"""How far to trust each atom's force, from one pass of one network.

The readout is linear in an atom's features, so the training atoms give it a Gaussian posterior. Its
variance at an atom, the leverage, says how unlike them that atom is. A force also depends on the
neighbours' energies, and errs more where forces are large, so both enter as means over the neighbourhood.
"""

from dataclasses import dataclass

import numpy as np

from forcefield.graph import Graph

# Powers fitted to a few validation frames extrapolate worse than these fixed ones.
_LEVERAGE_POWER, _FORCE_POWER = 0.8, 0.3
_FORCE_FLOOR = 0.1  # of the typical force
_OWN_SHARE = 0.5  # of a mean over the neighbourhood


@dataclass(frozen=True, eq=False)
class Uncertainty:
    centers: np.ndarray  # [elements, features] float32, the means over the training atoms
    whitening: np.ndarray  # [elements, features, features] float32, roots of the posterior's covariances
    least_leverages: np.ndarray  # [elements] float32, those at the centers
    scales: np.ndarray  # [elements] float32, eV/Å

    @staticmethod
    def shapes(elements: int, features: int) -> dict[str, tuple[int, ...]]:
        return {
            "centers": (elements, features),
            "whitening": (elements, features, features),
            "least_leverages": (elements,),
            "scales": (elements,),
        }

    def novelties(self, species: np.ndarray, features: np.ndarray) -> np.ndarray:
        """[atoms, features]: in units of what training leaves open, so the squares sum to the leverage."""
        novelties = np.empty(features.shape, np.float32)
        for element in np.flatnonzero(np.bincount(species)):
            own = species == element
            novelties[own] = (features[own] - self.centers[element]) @ self.whitening[element]
        return novelties

    def __call__(self, graph: Graph, novelties: np.ndarray, forces: np.ndarray, cutoff: float) -> np.ndarray:
        """[atoms] eV/Å, the expected RMS error of a force component. `forces` are over the typical force.

        An atom without neighbours has no force and no uncertainty.
        """
        species, receivers, senders = graph.species.numpy(), graph.receivers.numpy(), graph.senders.numpy()
        weights = (1 / _squares(graph.vectors.numpy()) - cutoff**-2) ** 2
        totals = np.bincount(receivers, weights, len(species))

        def around(values: np.ndarray) -> np.ndarray:
            others = np.bincount(receivers, weights * values[senders], len(species)) / (totals + 1e-300)
            return _OWN_SHARE * values + (1 - _OWN_SHARE) * others

        leverages = around(around(_squares(novelties) + self.least_leverages[species]))
        sizes = np.sqrt(around(_squares(forces)) / 3 + _FORCE_FLOOR**2)
        return (totals > 0) * self.scales[species] * leverages**_LEVERAGE_POWER * sizes**_FORCE_POWER


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
