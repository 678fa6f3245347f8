"""Whether forces point down or up the energy surface, judged by how well a pair potential fits both."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from forcefield.data.audit_sample import Sample

MIN_FREE_ENERGIES = 8  # frames with both labels, beyond those that the reference energies use up
MAX_PAIR_KINDS = 10  # the rarest pairs of elements share the last function
KNOTS = 20
KNOT_SPACING = 0.14  # in ln r
RIDGE = 1e-6


@dataclass(frozen=True)
class Misfits:
    """The unexplained share of the energies' variance plus that of the forces', each from 0 to 2."""

    as_forces: float
    as_gradients: float
    frames: int


def pair_fit_misfits(sample: Sample) -> Misfits | None:
    """Fit one pair potential to energies and forces together, under each sign. None if the data cannot tell.

    Whatever only one kind of label fixes, such as the energy of a change in volume, costs the same under
    both signs, so it favours neither.
    """
    usable = np.array([frame.energy is not None and frame.forces is not None for frame in sample.frames])
    # Each charge has an energy surface of its own.
    charge = Counter(frame.charge for frame in sample.frames).most_common(1)[0][0]
    usable &= [frame.charge == charge for frame in sample.frames]
    frames = [frame for frame, keep in zip(sample.frames, usable, strict=True) if keep]
    if len(frames) <= MIN_FREE_ENERGIES:
        return None
    sizes = np.array([len(frame.numbers) for frame in frames])
    energies = np.array([frame.energy for frame in frames]) / np.sqrt(sizes)
    forces = sample.forces[usable[sample.owners]].ravel()
    if not (np.isfinite(energies).all() and np.isfinite(forces).all()):
        return None

    # The elements' reference energies are projected out.
    elements = np.unique(sample.numbers)
    counts = np.array([(frame.numbers[:, None] == elements).sum(axis=0) for frame in frames])
    vectors, strengths, _ = np.linalg.svd(counts / np.sqrt(sizes)[:, None])
    free = vectors[:, (strengths > 1e-9 * strengths[0]).sum() :].T
    energies = free @ energies
    energy_norm, force_norm = np.linalg.norm(energies), np.linalg.norm(forces)
    if len(free) < MIN_FREE_ENERGIES or min(energy_norm, force_norm) < 1e-6:
        return None

    energy_basis, force_basis = _pair_basis(sample)
    energy_basis = free @ (energy_basis[usable] / np.sqrt(sizes)[:, None]) / energy_norm
    force_basis = force_basis[np.repeat(usable[sample.owners], 3)] / force_norm
    gram = energy_basis.T @ energy_basis + force_basis.T @ force_basis
    gram += np.diag(RIDGE * np.diag(gram) + 1e-12 * gram.max() + 1e-30)
    from_energies = energy_basis.T @ energies / energy_norm
    from_forces = force_basis.T @ forces / force_norm
    targets = np.stack([from_energies + from_forces, from_energies - from_forces], axis=1)
    as_forces, as_gradients = 2 - (targets * np.linalg.solve(gram, targets)).sum(axis=0)
    return Misfits(float(as_forces), float(as_gradients), len(frames))


def _pair_basis(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Energies [frames, B] and forces [3 N, B] of B pair functions: quadratic B-splines in ln r."""
    first, second = sample.numbers[sample.receivers], sample.numbers[sample.senders]
    codes = np.minimum(first, second) * 128 + np.maximum(first, second)
    rank_of_code = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    kinds = np.minimum(rank_of_code[codes], MAX_PAIR_KINDS - 1)

    depth = np.clip(np.log(sample.cutoff / sample.distances) / KNOT_SPACING, 0, KNOTS - 1e-9)
    knot = depth.astype(np.int64)
    t = depth - knot
    values = ((1 - t) ** 2 / 2, 0.5 + t * (1 - t), t**2 / 2)
    slopes = (t - 1, 1 - 2 * t, t)
    depth_gradient = -sample.vectors.T / (KNOT_SPACING * sample.distances**2)

    width = (KNOTS + 2) * (int(kinds.max()) + 1)
    energies = np.zeros(len(sample.frames) * width)
    forces = np.zeros((3, len(sample.numbers) * width))
    for shift in range(3):
        column = kinds * (KNOTS + 2) + knot + shift
        np.add.at(energies, sample.owners[sample.receivers] * width + column, values[shift] / 2)
        slots = sample.receivers * width + column
        for axis in range(3):
            np.add.at(forces[axis], slots, slopes[shift] * depth_gradient[axis])
    by_frame = energies.reshape(-1, width)
    # The first two splines of each kind do not vanish at the cutoff.
    kept = (np.arange(width) % (KNOTS + 2) >= 2) & by_frame.any(axis=0)
    by_atom = forces.reshape(3, -1, width)[:, :, kept].transpose(1, 0, 2)
    return by_frame[:, kept], by_atom.reshape(-1, kept.sum())
