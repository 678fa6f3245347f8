"""How far to trust each atom's force and each frame's energy, from one pass of one network.

The energy is linear in the readout's features and, to first order, in a change of the pair functions. The
training atoms give the weights of both a Gaussian posterior. Its variance at an atom is the leverage, which
says how unlike them the atom is, times the noise, which is what training left unexplained at atoms like it.
That holds while the error is linear in the features. A second term, of their square, does not shrink with the
noise: far from its data, an accurate model knows no more than a rough one. `estimator.py` computes it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forcefield.model.statistics import Statistics

MEANINGLESS = 3.0  # the posterior's deviation over the size of the forces, at which the guard stops
PAIR_CENTERS = np.linspace(0.9, 2.3, 8)  # bond lengths, around which neighbours are counted

_MOST_PARTNERS = 8  # elements with pair functions of their own; among more, most pairs are rare anyway


def partners_of(elements: int) -> int:
    return elements if elements <= _MOST_PARTNERS else 1


def pair_features(statistics: Statistics) -> int:
    return len(PAIR_CENTERS) * partners_of(len(statistics.numbers))


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """All are float32. The leverages of each element's training atoms have a mean of one."""

    centers: (
        np.ndarray
    )  # [elements, features]: the readout's and the pairs', as means over the training atoms
    whitening: np.ndarray  # [elements, features, features], roots of the posterior's covariances
    least_leverages: np.ndarray  # [elements], those at the centers
    deviations: np.ndarray  # [features], over the training atoms
    noise_weights: np.ndarray  # [1 + features], on the log of the forces' size and on standard scores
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

    @classmethod
    def unfitted(cls, elements: int, features: int) -> Self:
        arrays = {name: np.zeros(shape, np.float32) for name, shape in cls.shapes(elements, features).items()}
        return cls(**arrays | {name: arrays[name] + 1 for name in ("deviations", "horizon")})


def energy_deviations(
    forces: np.ndarray,
    sizes: np.ndarray,
    has_neighbors: np.ndarray,
    frame_of_atom: np.ndarray,
    scales: np.ndarray,
) -> np.ndarray:
    """[frames] eV, from the deviations of the `forces` [atoms]. An atom's part is below its size times 1 Å.

    The `scales` are two lengths in Å, which give the independent and the common error of an atom's energy,
    and a deviation in eV/Å that is added first, as energies also err where forces vanish.
    """
    floored = has_neighbors * (forces + scales[2])
    own, common = (sizes * (each * floored) / (sizes + each * floored) for each in scales[:2])
    return np.sqrt(np.bincount(frame_of_atom, own**2) + np.bincount(frame_of_atom, common) ** 2)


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
