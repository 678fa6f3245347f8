"""A pair potential fitted to the forces. It is crude, but its bonds, energies and stress can be compared."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from forcefield.data.contacts import ELEMENTS, NOBLE_GASES, RADII
from forcefield.data.evidence.sample import Sample
from forcefield.data.frame import Frame

SOFT_METALS = [3, 11, 19, 37, 55, 4, 12, 20, 38, 56, 30, 48, 80]
BONDED = 0.7, 1.15  # contact ratios
# A bond of length r has a stiffness of about 50 eV Å / r³, within a factor of four. Soft metals have less.
_STIFFNESS, _SOFT_STIFFNESS, _METAL_HYDRIDE = 50.0, 15.0, 1.55  # the last in Å; such bonds are soft too

_POINTS, _SPACING = 22, 0.14  # of a spline; in ln r
_OWN_SHARE, _SHARED_REACH = 0.03, 1.6  # of all pairs; of the two radii
_SAME_PLACE = 0.01  # Å
_FEWEST_SITES, _LEAST_SHARE = 50, 0.3  # in frames that the fit explains; of all sites
_MOST_MISSED = 0.6  # of the variance of such a frame's forces
_RESTORING = 0.1, 1.5  # of the forces
_LEAST_LIKENESS, _SIGNIFICANCE = 0.4, 3.5  # a correlation; standard deviations of it


@dataclass(frozen=True)
class PairFit:
    """What the forces imply. Each factor is zero where the data cannot tell."""

    stiffness: float = 0.0  # of the median atom's shortest bond, over the usual one for its length
    forces: float = 0.0  # the stored forces over those that the energies call for
    stress: float = 0.0  # the stored stress over that which the forces call for
    explained: float = 0.0  # the share of the sites that these rest on
    is_exact: bool = False  # as for a model system, which may have any stiffness


def fit_pairs(sample: Sample) -> PairFit:
    """Only frames whose forces it explains count. What is left of forces after a relaxation tells nothing."""
    sites = _distinct_sites(sample)
    if len(sites) < _FEWEST_SITES:
        return PairFit()
    columns, t, heights = _splines(sample)
    values = heights * np.array([(1 - t) ** 2 / 2, 0.5 + t * (1 - t), t**2 / 2])
    slopes = heights * np.array([t - 1, 1 - 2 * t, t]) / -_SPACING  # by ln r
    width, directions = columns.max() + 1, sample.vectors / sample.distances[:, None] ** 2
    places, size = (sample.receivers * width + columns).ravel(), len(sample.numbers) * width
    by_axis = [np.bincount(places, (slopes * each).ravel(), size) for each in directions.T]
    basis = np.stack([each.reshape(-1, width)[sites] for each in by_axis], axis=1).reshape(-1, width)
    # The first two functions of each spline do not vanish at its end.
    kept = (np.arange(width) % _POINTS >= 2) & basis.any(axis=0)
    basis, forces, weights = basis[:, kept], sample.forces[sites].ravel(), np.zeros(width)
    if not kept.any():
        return PairFit()
    gram = basis.T @ basis
    inverse = np.linalg.solve(gram + np.diag(1e-6 * np.diag(gram) + 1e-12 * gram.max()), basis.T)
    weights[kept] = inverse @ forces
    # Each site's miss is that of a fit without it, so that nothing counts as explained by its own say.
    leverages = np.einsum("rb,br->r", basis, inverse).reshape(-1, 3).sum(axis=1).clip(max=0.99)
    misses = (forces - basis @ weights[kept]) / (1 - leverages.repeat(3))
    homes, frames = sample.owners[sites], sample.frames
    missed, total = (np.bincount(homes.repeat(3), each**2, len(frames)) for each in (misses, forces))
    is_explained = missed < _MOST_MISSED * total
    is_telling = is_explained[homes]
    if is_telling.sum() < max(_FEWEST_SITES, _LEAST_SHARE * len(sites)):
        return PairFit()

    points, owners = weights[columns], sample.owners[sample.receivers]
    slope, bend = (points * slopes).sum(axis=0), heights * (points[0] - 2 * points[1] + points[2])
    curvatures = (bend / _SPACING**2 - slope) / sample.distances**2
    energies = np.bincount(owners, (points * values).sum(axis=0) / 2, len(frames))
    virials = np.zeros((len(frames), 3, 3))
    np.add.at(virials, owners, (slope[:, None] * directions / 2)[:, :, None] * sample.vectors[:, None, :])
    explained = {at: frames[at] for at in np.flatnonzero(is_explained).tolist()}
    stiffness = _stiffness(sample, sites[is_telling], curvatures)
    is_exact = bool(missed.sum() < 1e-3 * total.sum())
    factors = _energy_factor(explained, energies), _shear_factor(explained, virials)
    return PairFit(stiffness, *factors, float(is_telling.mean()), is_exact)


def _distinct_sites(sample: Sample) -> np.ndarray:
    """One atom with a force for each surrounding. Copies, by symmetry or in time, would pass for evidence."""
    states = [complex(each.charge, each.spin_excess) for each in sample.frames]  # each has its own forces
    is_fitted = np.equal(states, Counter(states).most_common(1)[0][0])[sample.owners]
    atoms = np.flatnonzero(is_fitted & np.isfinite(sample.forces).all(axis=1) & np.isfinite(sample.contacts))
    depths = np.bincount(sample.receivers, sample.cutoff - sample.distances, len(sample.numbers))
    traits = np.column_stack([sample.numbers, sample.contacts / _SAME_PLACE, depths / (10 * _SAME_PLACE)])
    return atoms[np.unique(traits[atoms].round(), axis=0, return_index=True)[1]]


def _splines(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair's three quadratic B-splines in ln r [3, E], its place between their knots, and their height.

    A common pair of elements has a function of its own. The others share one, scaled by their radii.
    """
    ends = np.sort(sample.numbers[np.array([sample.receivers, sample.senders])], axis=0)
    codes, lengths = ends[0] * ELEMENTS + ends[1], RADII[ends].sum(axis=0)
    is_common = np.bincount(codes) > _OWN_SHARE * len(codes)
    kinds = (is_common.cumsum() * is_common)[codes]
    reaches = np.where(kinds, sample.cutoff, np.minimum(_SHARED_REACH * lengths, sample.cutoff))
    knot, t = np.divmod(np.clip(np.log(reaches / sample.distances) / _SPACING, 0, _POINTS - 2 - 1e-9), 1)
    return kinds * _POINTS + knot.astype(np.int64) + np.arange(3)[:, None], t, 1 / lengths


def _stiffness(sample: Sample, sites: np.ndarray, curvatures: np.ndarray) -> float:
    """Unlike the size of the forces, it hardly depends on the temperature. `curvatures` are [E] eV/Å²."""
    ends = sample.numbers[np.array([sample.receivers, sample.senders])]
    ratios = sample.ratios[sample.receivers]
    is_bond = (sample.distances == sample.contacts[sample.receivers]) & np.isin(sample.receivers, sites)
    is_bond &= (ratios > BONDED[0]) & (ratios < BONDED[1]) & ~np.isin(ends, NOBLE_GASES).any(axis=0)
    if is_bond.sum() < max(_FEWEST_SITES, len(sites) / 2):
        return 0.0
    ends, lengths, curvatures = ends[:, is_bond], sample.distances[is_bond], curvatures[is_bond]
    # Bonds show their stiffness only if those of one frame differ, and that makes a good part of the forces.
    kinds = sample.owners[sample.receivers[is_bond]] * ELEMENTS**2 + [ELEMENTS, 1] @ np.sort(ends, axis=0)
    _, kinds, counts = np.unique(kinds, return_inverse=True, return_counts=True)
    stretches = lengths - (np.bincount(kinds, lengths) / counts)[kinds]
    restoring = np.mean(np.abs(curvatures * stretches)) / np.linalg.norm(sample.forces[sites], axis=1).mean()
    if not _RESTORING[0] < restoring < _RESTORING[1]:
        return 0.0
    is_soft = np.isin(ends, SOFT_METALS).all(axis=0) | ((ends == 1).any(axis=0) & (lengths > _METAL_HYDRIDE))
    return float(np.median(curvatures * lengths**3 / np.where(is_soft, _SOFT_STIFFNESS, _STIFFNESS)))


def _energy_factor(frames: Mapping[int, Frame], fitted: np.ndarray) -> float:
    """Forces say nothing of the energy of a change in volume, so only frames of one volume are compared."""
    groups = defaultdict(list)
    for at, frame in frames.items():
        if frame.energy is not None:
            system = np.sort(frame.numbers).tobytes(), np.log1p(frame.volume) // 0.01
            groups[system].append([[fitted[at]], [frame.energy]])
    return _factor([(each - np.mean(each, axis=0))[1:] for each in groups.values()])


def _shear_factor(frames: Mapping[int, Frame], fitted: np.ndarray) -> float:
    """Nor do they show the pressure that a metal's electrons add, so only the traceless part counts."""
    groups = defaultdict(list)
    for at, frame in frames.items():
        if frame.stress is not None:
            both = np.array([frame.stress * frame.volume, fitted[at]])
            traceless = both - np.einsum("sii,jk->sjk", both, np.eye(3) / 3)
            groups[np.sort(frame.numbers).tobytes()].append(traceless.reshape(2, 9))
    # What frames share, such as the tension of a surface, is one piece of evidence and not many.
    return _factor([(one - np.mean(one, axis=0))[1:] if one[1:] else one for one in groups.values()])


def _factor(pairs: Sequence[Any]) -> float:
    """The first over the second of `pairs` [frames, 2, components], or zero unless they vary together."""
    both = np.concatenate([*pairs] or [np.zeros((0, 2, 1))])
    sizes = np.linalg.norm(both, axis=2)
    both, sizes = (each[((sizes > 1e-6) & (sizes < np.inf)).all(axis=1)] for each in (both, sizes))
    if not len(both):
        return 0.0
    typical = np.median(sizes, axis=0)
    first, second = (both / np.maximum(sizes, typical)[:, :, None]).swapaxes(0, 1)  # so that none prevails
    likeness = np.vdot(first, second) / np.linalg.norm(first) / np.linalg.norm(second)
    # Fisher's test of a correlation, with as many values to a frame as they have directions to vary in.
    spread = np.linalg.svd(first, compute_uv=False) ** 2
    freedom = len(both) * spread.sum() ** 2 / np.square(spread).sum() - 3
    least = max(_LEAST_LIKENESS, np.tanh(_SIGNIFICANCE / np.sqrt(freedom))) if freedom > 1 else np.inf
    if not abs(likeness) > least:
        return 0.0
    # The regressions of each on the other bound the factor. The labels get the benefit of that doubt.
    bounds = typical[0] / typical[1] * abs(likeness) ** np.array([1, -1])
    return float(np.sign(likeness) * np.clip(1, *bounds))
