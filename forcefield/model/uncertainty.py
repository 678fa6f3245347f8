"""How far to trust each atom's force, from one pass of one network.

The readout is linear in an atom's features, so the training atoms give it a Gaussian posterior. Its
variance at an atom, the leverage, says how unlike them that atom is. A force also depends on the
neighbours' energies, and errs more where forces are large, so both enter as means over the neighbourhood.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from forcefield.data.batch import Batch

# Powers fitted to a few validation frames extrapolate worse than these fixed ones.
_LEVERAGE_POWER, _FORCE_POWER = 0.8, 0.3
_FORCE_FLOOR = 0.1  # of the typical force
_OWN_WEIGHT = 0.5  # in a mean over the neighbourhood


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

    @np.errstate(over="ignore", invalid="ignore")  # far from the data, infinity is the answer
    def __call__(self, batch: Batch, features: Tensor, forces: Tensor, cutoff: float) -> list[np.ndarray]:
        """[atoms] eV/Å, the expected RMS error of a force component. `forces` are over the typical force.

        An atom without neighbours has no force and no uncertainty. It also gives the features [atoms, ...] in
        units of what training leaves open, whose squares sum to the leverage.
        """
        tensors = batch.species, batch.receivers, batch.senders, batch.vectors, features.flatten(1), forces
        species, receivers, senders, vectors, plain, scaled = (each.numpy(force=True) for each in tensors)
        whitened = np.empty(plain.shape, np.float32)
        for element in np.flatnonzero(np.bincount(species)):
            own = species == element
            whitened[own] = (plain[own] - self.centers[element]) @ self.whitening[element]
        weights = (1 / _squares(vectors) - cutoff**-2) ** 2
        totals = np.bincount(receivers, weights, len(species))

        def around(values: np.ndarray) -> np.ndarray:
            others = np.bincount(receivers, weights * values[senders], len(species)) / (totals + 1e-300)
            return _OWN_WEIGHT * values + (1 - _OWN_WEIGHT) * others

        leverages = around(around(_squares(whitened) + self.least_leverages[species]))
        sizes = np.sqrt(around(_squares(scaled)) / 3 + _FORCE_FLOOR**2)
        errors = (totals > 0) * self.scales[species] * leverages**_LEVERAGE_POWER * sizes**_FORCE_POWER
        return [np.where(np.isnan(errors), np.inf, errors), whitened]


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
