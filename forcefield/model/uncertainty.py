"""How far to trust each atom's force and each frame's energy, from one pass of one network.

The energy is linear in the readout's features and, to first order, in a change of the pair functions. The
training atoms give the weights of both a Gaussian posterior. Its variance at an atom is the leverage, which
says how unlike them the atom is, times the noise, which is what training left unexplained at atoms like it.
That holds while the error is linear in the features. A second term, of their square, does not shrink with the
noise: far from its data, an accurate model knows no more than a rough one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forcefield.data.properties import Prediction
from forcefield.model.statistics import Statistics
from forcefield.model.surroundings import Surroundings, pair_features, squares

FORCE_FLOOR = 0.1  # of the typical force, below which errors no longer shrink with the forces
MEANINGLESS = 3.0  # the posterior's deviation over the size of the forces, at which the guard stops

_WILD = 4.0  # standard deviations of a feature, beyond which the noise stays as it is
_USUAL = 2.0  # the logarithm of a leverage, beyond which held-out frames say nothing
_UNTRAINED = 30.0  # the deviation over the predicted force, if no label had one


class Posterior(NamedTuple):
    """All are float32. The features are the readout's and the pairs'."""

    centers: np.ndarray  # [elements, features], the means over the training atoms
    whitening: np.ndarray  # [elements, features, features], roots of the posterior's covariances
    least_leverages: np.ndarray  # [elements], those at the centers

    def leverages(self, surroundings: Surroundings, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[atoms], and the `features` in units of what training leaves open, whose squares they sum.

        A force depends on the neighbours' energies, and these on theirs, so it is a mean over both.
        """
        species, whitened = surroundings.species, np.empty(features.shape, np.float32)
        for element in np.flatnonzero(np.bincount(species)):
            own = species == element
            whitened[own] = (features[own] - self.centers[element]) @ self.whitening[element]
        own = squares(whitened) + self.least_leverages[species]
        return surroundings.mean(surroundings.mean(own)), whitened


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """All are float32. The leverages of each element's training atoms have a mean of one."""

    centers: np.ndarray  # these three are the `Posterior`
    whitening: np.ndarray
    least_leverages: np.ndarray
    deviations: np.ndarray  # [features], over the training atoms
    noise_weights: np.ndarray  # [1 + features], on the `noise_inputs`
    noise_offsets: np.ndarray  # [elements]; with those they give the logarithm of the noise
    noise_range: np.ndarray  # [2], of that over the training atoms
    horizon: np.ndarray  # [1], the leverage at which the error has the size of the forces
    # The rest is calibrated on held-out frames.
    scales: np.ndarray  # [elements]; zero if no label had a force
    slope: np.ndarray  # [1], of the logarithm of a further factor against that of the leverage
    limit: np.ndarray  # [1], in place of `MEANINGLESS`; higher for a model that has hardly learned
    energy_scales: np.ndarray  # [3], see `energy_deviations`; zero if no label had an energy

    @staticmethod
    def shapes(elements: int, features: int) -> dict[str, tuple[int, ...]]:
        shapes = Version1Uncertainty.shapes(elements, features)
        shapes |= {"deviations": (features,), "noise_weights": (1 + features,), "noise_offsets": (elements,)}
        return shapes | {
            "noise_range": (2,),
            "slope": (1,),
            "limit": (1,),
            "horizon": (1,),
            "energy_scales": (3,),
        }

    def readout_features(self, statistics: Statistics) -> int:
        return self.centers.shape[1] - pair_features(statistics)

    @property
    def properties(self) -> list[str]:
        return ["force_uncertainty", *["energy_uncertainty"] * bool(self.energy_scales.any())]

    def __call__(self, surroundings: Surroundings, features: np.ndarray) -> Prediction:
        """NumPy arrays of its `properties`, `auto_limits` and `whitened_features`."""
        deviations, _, whitened = self.posterior(surroundings, features)
        sizes, limit = surroundings.sizes, self.limit / (1 + self.limit)
        if self.scales.any():
            forces, limits = saturated(deviations, sizes), surroundings.limits(limit)
        else:  # only symmetry is known, by which a force vanishes
            forces, limits = saturated(_UNTRAINED * surroundings.squared_forces**0.5, sizes), limit * sizes
        found = Prediction(force_uncertainty=forces, auto_limits=limits, whitened_features=whitened)
        if self.energy_scales.any():
            found.energy_uncertainty = energy_deviations(surroundings, deviations, self.energy_scales)
        return found

    def posterior(self, surroundings: Surroundings, features: np.ndarray) -> list[np.ndarray]:
        """By atom: the deviation of a force component in eV/Å, the log leverage, and whitened features."""
        features, species = surroundings.with_pair_features(features), surroundings.species
        posterior = Posterior(self.centers, self.whitening, self.least_leverages)
        leverages, whitened = posterior.leverages(surroundings, features)
        inputs = noise_inputs(surroundings, features, self.centers, self.deviations)
        logarithms = np.clip(inputs @ self.noise_weights + self.noise_offsets[species], *self.noise_range)
        variances = np.exp(logarithms + inputs[:, 0], dtype=np.float64) * leverages
        usual = np.log(leverages).clip(-_USUAL, _USUAL)
        deviations = surroundings.typical * np.sqrt(variances)
        if self.scales.any():
            deviations *= self.scales[species] * np.exp(self.slope * usual)
            deviations = np.hypot(deviations, surroundings.sizes * leverages / self.horizon)
        return [surroundings.has_neighbors * deviations, usual, whitened]


def noise_inputs(
    surroundings: Surroundings, features: np.ndarray, centers: np.ndarray, deviations: np.ndarray
) -> np.ndarray:
    """[atoms, 1 + features]: the logarithm of the squared forces over the typical, and standard scores."""
    sizes = np.log(surroundings.squared_forces / surroundings.typical**2 + FORCE_FLOOR**2)
    scores = np.clip((features - centers[surroundings.species]) / deviations, -_WILD, _WILD)
    return np.hstack([sizes[:, None], scores], dtype=np.float32)


def energy_deviations(surroundings: Surroundings, deviations: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """[frames] eV, from those of the forces [atoms].

    The `scales` are two lengths in Å, which give the independent and the common error of an atom's energy,
    and a deviation in eV/Å that is added first, as energies also err where forces vanish.
    """
    floored = surroundings.has_neighbors * (deviations + scales[2])
    own, common = (saturated(each * floored, surroundings.sizes) for each in scales[:2])  # times 1 Å
    frames = surroundings.frame_of_atom
    return np.sqrt(np.bincount(frames, own**2) + np.bincount(frames, common) ** 2)


def saturated(deviations: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The posterior grows without bound, but the network does not, so an error stays below the `sizes`."""
    return sizes * np.nan_to_num(deviations / (sizes + deviations), nan=1)


@dataclass(frozen=True, eq=False)
class Version1Uncertainty:
    """That of a file of version 1: powers of the readout's leverage and of the forces, without a bound."""

    centers: np.ndarray
    whitening: np.ndarray
    least_leverages: np.ndarray
    scales: np.ndarray  # [elements] eV/Å

    @staticmethod
    def shapes(elements: int, features: int) -> dict[str, tuple[int, ...]]:
        shapes = {"centers": (elements, features), "whitening": (elements, features, features)}
        return {**shapes, "least_leverages": (elements,), "scales": (elements,)}

    def readout_features(self, statistics: Statistics) -> int:
        return self.centers.shape[1]

    @property
    def properties(self) -> list[str]:
        return ["force_uncertainty"]

    def __call__(self, surroundings: Surroundings, features: np.ndarray) -> Prediction:
        posterior = Posterior(self.centers, self.whitening, self.least_leverages)
        leverages, whitened = posterior.leverages(surroundings, features)
        forces = surroundings.squared_forces / surroundings.typical**2 + FORCE_FLOOR**2
        errors = (
            surroundings.has_neighbors * self.scales[surroundings.species] * leverages**0.8 * forces**0.15
        )
        errors, limits = np.where(np.isnan(errors), np.inf, errors), surroundings.limits(MEANINGLESS)
        return Prediction(force_uncertainty=errors, auto_limits=limits, whitened_features=whitened)
