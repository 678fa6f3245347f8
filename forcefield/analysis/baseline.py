"""A model's errors beside those of knowing nothing: zero forces, and a constant energy for each element."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from forcefield.analysis.sampling import Summary
from forcefield.data.fitting import robust_fit, row_space

_NEGLIGIBLE = 1e-3  # eV/Å, and eV per atom
_TRIMMED = 0.005  # of the frames, rounded up
_SPARE_FRAMES = 3  # beyond the constants that are fitted to their energies
_DISPLACEMENT = 0.1  # Å, thermal, over which forces stand for an energy
_LENGTH = 1.0  # Å, over which energies stand for a force
_VANISHING = 0.1  # of that force


class Comparison(NamedTuple):
    """Mean absolute errors, in eV/Å or in eV per atom."""

    error: float
    baseline: float
    median_error: float  # over frames, so that a wild label does not decide
    median_baseline: float
    trimmed_error: float  # without the worst frames, so that a wild prediction does not decide either

    @property
    def ratio(self) -> float:
        return self.error / self.baseline if self.baseline else math.inf

    @property
    def usual_ratio(self) -> float:
        """That of a typical frame, where it is lower."""
        return min(self.ratio, self.median_error / self.median_baseline if self.median_baseline else math.inf)


class Baselines:
    """For one set of frames. Its mappings have "forces" and "energy", as far as there are such labels."""

    def __init__(self, summaries: Iterable[Summary]) -> None:
        frames = [*summaries]
        self.frames, self.comparisons = len(frames), dict[str, Comparison]()
        if own := [each for each in frames if each.components]:
            errors, sizes, counts = np.array(
                [(each.force_error, each.force, each.components) for each in own]
            ).T
            self.comparisons["forces"] = _compared(errors, sizes, counts)
        own = [each for each in frames if math.isfinite(each.energy)]
        if own and (deviations := _deviations(own)) is not None:
            self.comparisons["energy"] = _compared(np.array([each.energy_error for each in own]), deviations)
        medians = {name: each.median_baseline for name, each in self.comparisons.items()}
        # Symmetry makes forces vanish, and a short trajectory has one energy. The other label then says
        # what a large error is.
        floors = {
            "forces": medians.get("energy", 0) / _LENGTH,
            "energy": medians.get("forces", 0) * _DISPLACEMENT,
        }
        self.scales = {
            name: max(each.baseline, floors[name], _NEGLIGIBLE) for name, each in self.comparisons.items()
        }
        least = {"forces": max(_VANISHING * floors["forces"], _NEGLIGIBLE), "energy": _NEGLIGIBLE}
        self.telling = {name: each for name, each in self.comparisons.items() if each.baseline > least[name]}


def _compared(errors: np.ndarray, sizes: np.ndarray, weights: np.ndarray | None = None) -> Comparison:
    both = np.array([np.where(np.isnan(errors), np.inf, errors), sizes])
    weights = np.ones(len(sizes)) if weights is None else weights
    kept = np.argsort(both[0])[: max(int((1 - _TRIMMED) * len(sizes)), 1)]
    error, baseline = np.average(both, axis=1, weights=weights).tolist()
    median_error, median_baseline = np.median(both, axis=1).tolist()
    trimmed_error = float(np.average(both[0, kept], weights=weights[kept]))
    return Comparison(error, baseline, median_error, median_baseline, trimmed_error)


def _deviations(frames: list[Summary]) -> np.ndarray | None:
    """[frames] eV per atom, from a constant for each element and state. None if those fit any labels."""
    counts, states = np.array([each.counts for each in frames]), np.array([each.state for each in frames])
    design = np.hstack([counts[:, counts.any(axis=0)], states[:, None] == np.unique(states)[1:]])
    design = design @ row_space(design) / counts.sum(axis=1, keepdims=True)
    if (spare := len(frames) - design.shape[1]) < _SPARE_FRAMES:
        return None
    energies = np.array([each.energy - each.offset for each in frames])
    return np.abs(energies - design @ robust_fit(design, energies)) * (len(frames) / spare) ** 0.5
