"""A pair potential fitted to a sample. It is crude, but it ties energies, forces and stress together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forcefield.data.audit.sample import Sample
from forcefield.data.contacts import ELEMENTS
from forcefield.data.frame import Frame

MIN_FREE_ENERGIES = 8  # frames with both labels, beyond those that the reference energies use up
MIN_SCALED_ENERGIES, MIN_CORRELATION = 15, 0.55
MAX_PAIR_KINDS = 10  # the rarest pairs of elements share the last function
KNOTS = 20
KNOT_SPACING = 0.14  # in ln r
RIDGE = 1e-6
_POINTS = KNOTS + 2


@dataclass(frozen=True)
class Misfits:
    """The unexplained fraction of the energies' variance plus that of the forces', each from 0 to 2."""

    as_forces: float
    as_gradients: float
    frames: int
    scale: float | None  # the energies that the forces alone imply over the stored ones, if they agree well


@dataclass(frozen=True)
class ForceFit:
    """A fit to the forces alone."""

    explained: float  # the fraction of their variance
    curvatures: np.ndarray  # [E] eV/Å², of each pair's energy along its distance
    stresses: np.ndarray  # [frames, 3, 3] eV, times the volume

    @property
    def is_good(self) -> bool:
        return self.explained > 0.5

    @property
    def is_exact(self) -> bool:
        """As for a model system, which may have any stiffness."""
        return self.explained >= 0.999


class PairModel:
    """One function for each pair of elements: a quadratic B-spline in ln r."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        # Each charge and spin has an energy surface of its own.
        states = [complex(frame.charge, frame.spin_excess) for frame in sample.frames]
        self._is_fitted = np.equal(states, Counter(states).most_common(1)[0][0]) & sample.is_whole
        first, second = sample.numbers[sample.receivers], sample.numbers[sample.senders]
        codes = np.minimum(first, second) * 128 + np.maximum(first, second)
        rank_of_code = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        kinds = np.minimum(rank_of_code[codes], MAX_PAIR_KINDS - 1)
        depth = np.clip(np.log(sample.cutoff / sample.distances) / KNOT_SPACING, 0, KNOTS - 1e-9)
        knot, t = np.divmod(depth, 1)
        # [3, E]: the three functions under each pair, their values and their derivatives by depth.
        self._columns = kinds * _POINTS + knot.astype(np.int64) + np.arange(3)[:, None]
        values = np.array([(1 - t) ** 2 / 2, 0.5 + t * (1 - t), t**2 / 2])
        self._slopes = np.array([t - 1, 1 - 2 * t, t])
        self._depth_gradients = -sample.vectors / (KNOT_SPACING * sample.distances[:, None] ** 2)

        width = _POINTS * (int(kinds.max()) + 1)

        def summed(rows: np.ndarray, count: int, terms: np.ndarray) -> np.ndarray:
            places = (rows * width + self._columns).ravel()
            return np.bincount(places, terms.ravel(), count * width).reshape(-1, width)

        energies = summed(sample.owners[sample.receivers], len(sample.frames), values / 2)
        # The first two functions of each kind do not vanish at the cutoff.
        self._kept = (np.arange(width) % _POINTS >= 2) & energies.any(axis=0)
        self._energies = energies[:, self._kept]  # [frames, B]
        gradients = (self._slopes * each for each in self._depth_gradients.T)
        by_axis = [summed(sample.receivers, len(sample.numbers), each) for each in gradients]
        self._forces = np.stack([each[:, self._kept] for each in by_axis], axis=1)  # [N, 3, B]

    def fit_forces(self) -> ForceFit | None:
        """None if there are too few forces."""
        sample = self._sample
        labelled = np.isfinite(sample.forces).all(axis=1) & self._is_fitted[sample.owners]
        forces = sample.forces[labelled].ravel()
        if not self._kept.any() or len(forces) < 5 * self._kept.sum() or np.abs(forces).max() < 1e-4:
            return None
        basis = self._forces[labelled].reshape(len(forces), -1)
        target = basis.T @ forces
        solution = _solve(basis.T @ basis, target)
        weights = np.zeros(len(self._kept))
        weights[self._kept] = solution
        points = weights[self._columns]
        slopes, bends = (points * self._slopes).sum(axis=0), points[0] - 2 * points[1] + points[2]
        stresses = np.zeros((len(sample.frames), 3, 3))
        terms = (slopes[:, None] * self._depth_gradients / 2)[:, :, None] * sample.vectors[:, None, :]
        np.add.at(stresses, sample.owners[sample.receivers], terms)
        curvatures = (bends / KNOT_SPACING + slopes) / (KNOT_SPACING * sample.distances**2)
        return ForceFit(float(target @ solution / (forces @ forces)), curvatures, stresses)

    def misfits(self) -> Misfits | None:
        """Fit to energies and forces together, under each sign. None if the data cannot tell.

        Whatever only one kind of label fixes, such as the energy of a change in volume, costs the same under
        both signs, so it favours neither.
        """
        sample = self._sample
        usable = np.array([frame.energy is not None and frame.forces is not None for frame in sample.frames])
        usable &= self._is_fitted
        frames = [frame for frame, keep in zip(sample.frames, usable, strict=True) if keep]
        if len(frames) <= MIN_FREE_ENERGIES or not self._kept.any():
            return None
        roots = np.sqrt([len(frame.numbers) for frame in frames])
        labelled = usable[sample.owners] & np.isfinite(sample.forces).all(axis=1)
        forces = sample.forces[labelled].ravel()

        free = _contrasts(frames, roots)
        energies = free @ (np.array([frame.energy for frame in frames]) / roots)
        energy_norm, force_norm = np.linalg.norm(energies), np.linalg.norm(forces)
        if len(free) < MIN_FREE_ENERGIES or min(energy_norm, force_norm) < 1e-6:
            return None

        energy_basis = free @ (self._energies[usable] / roots[:, None]) / energy_norm
        force_basis = self._forces[labelled].reshape(len(forces), -1) / force_norm
        from_energies = energy_basis.T @ energies / energy_norm
        from_forces = force_basis.T @ forces / force_norm
        targets = np.stack([from_energies + from_forces, from_energies - from_forces], axis=1)
        force_gram = force_basis.T @ force_basis
        solutions = _solve(energy_basis.T @ energy_basis + force_gram, targets)
        as_forces, as_gradients = 2 - (targets * solutions).sum(axis=0)
        implied = energy_basis @ _solve(force_gram, from_forces)
        scale = float(implied @ energies / energy_norm)
        is_correlated = abs(scale) > MIN_CORRELATION * np.linalg.norm(implied)
        is_telling = is_correlated and len(free) >= MIN_SCALED_ENERGIES
        return Misfits(float(as_forces), float(as_gradients), len(frames), scale if is_telling else None)


def _contrasts(frames: Sequence[Frame], roots: np.ndarray) -> np.ndarray:
    """[contrasts, frames]: combinations of the energies over `roots`, without what forces cannot explain.

    That is the elements' reference energies and, if there are frames to spare, the energy of each whole
    composition and of the volume.
    """
    counts = np.array([np.bincount(frame.numbers, minlength=ELEMENTS) for frame in frames])
    compositions = np.unique(counts, axis=0, return_inverse=True)[1].reshape(-1, 1)
    members = compositions == np.arange(compositions.max() + 1)
    volumes = np.array([abs(np.linalg.det(frame.cell)) * frame.pbc.all() for frame in frames]) / roots**2
    powers = (volumes / (volumes.max() or 1))[:, None] ** [1, 2] * roots[:, None] ** 2
    for nuisances in (np.column_stack([members, powers]), counts):
        vectors, strengths, _ = np.linalg.svd(nuisances / roots[:, None])
        free = vectors[:, (strengths > 1e-9 * strengths[0]).sum() :].T
        if len(free) >= max(MIN_FREE_ENERGIES, len(frames) / 3):
            break
    return free


def _solve(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.linalg.solve(gram + np.diag(RIDGE * np.diag(gram) + 1e-12 * gram.max() + 1e-30), targets)
