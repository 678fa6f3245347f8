"""Measuring the training frames, so that the model's scales fit any data set."""

import logging
from collections.abc import Sequence

import numpy as np
from ase.data import covalent_radii

from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.model.domain import Domain, formula, lowest_spin
from forcefield.neighbors import Neighbors

logger = logging.getLogger(__name__)

_SMALLEST_FORCE_SCALE = 1e-3  # eV/Å
_MOST_GROUPS = 4  # a step's cost grows with their square
_LONGEST_CONTACT = 0.8  # of the cutoff; leaves the model room to fade out beyond a pair's shortest distance


def survey(frames: Sequence[Frame], neighbors: Sequence[Neighbors], cutoff: float) -> Domain:
    numbers = np.unique(np.concatenate([frame.numbers for frame in frames]))
    species = [np.searchsorted(numbers, frame.numbers) for frame in frames]
    shortest = np.full((len(numbers), len(numbers)), np.inf)
    for own, near in zip(species, neighbors, strict=True):
        np.minimum.at(
            shortest, (own[near.receivers], own[near.senders]), np.linalg.norm(near.vectors, axis=1)
        )
    if np.isinf(shortest).all():
        raise InputError(
            f"No two training atoms are within the cutoff of {cutoff:g} Å. Raise model.cutoff, or check "
            "the length unit."
        )
    alone = 1 - sum(len(np.unique(near.receivers)) for near in neighbors) / sum(map(len, species))
    if alone > 0.25:
        logger.warning(
            "%.0f%% of the training atoms have no neighbour within %g Å. Raise model.cutoff.",
            100 * alone,
            cutoff,
        )
    bond_lengths = np.add.outer(covalent_radii[numbers], covalent_radii[numbers])
    shortest = np.where(np.isinf(shortest), bond_lengths, shortest).clip(max=_LONGEST_CONTACT * cutoff)
    groups = _groups(covalent_radii[numbers], np.bincount(np.concatenate(species)))
    return Domain(
        numbers,
        shortest,
        groups,
        _force_scale(frames, species, len(numbers)),
        _charge(frames),
        _spins(frames),
    )


def _groups(radii: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """[elements]: Ward's clustering by size, so that common elements are the last to share a group."""
    sizes, groups = np.log(radii), [[element] for element in np.argsort(radii, kind="stable").tolist()]
    while len(groups) > _MOST_GROUPS:
        counts = np.array([atoms[group].sum() for group in groups])
        means = np.array([atoms[group] @ sizes[group] for group in groups]) / counts
        at = int(np.argmin(np.diff(means) ** 2 / (1 / counts[:-1] + 1 / counts[1:])))
        groups[at : at + 2] = [groups[at] + groups[at + 1]]
    result = np.zeros(len(radii), dtype=np.int64)
    for number, group in enumerate(sorted(groups, key=min)):
        result[group] = number
    return result


def _force_scale(frames: Sequence[Frame], species: Sequence[np.ndarray], elements: int) -> float:
    """The forces' root mean square; or, where symmetry or missing labels hide them, the energies' per Å."""
    scales = [_SMALLEST_FORCE_SCALE]
    forces = [frame.forces for frame in frames if frame.forces is not None]
    if forces:
        scales.append(np.sqrt(np.mean(np.concatenate(forces) ** 2)))
    labelled = [
        (frame.energy, own) for frame, own in zip(frames, species, strict=True) if frame.energy is not None
    ]
    if labelled:
        shares = np.array([np.bincount(own, minlength=elements) / len(own) for _, own in labelled])
        energies = np.array([energy / len(own) for energy, own in labelled])
        scales.append(np.std(energies - shares @ np.linalg.lstsq(shares, energies, rcond=None)[0]))
    return float(max(scales))


def _charge(frames: Sequence[Frame]) -> float:
    for frame in frames:
        if frame.charge != frames[0].charge:
            raise InputError(
                f"{frame.origin} has charge {frame.charge:g}, but {frames[0].origin} has "
                f"{frames[0].charge:g}. The model takes no charge as an input, so train one model per charge."
            )
    return frames[0].charge


def _spins(frames: Sequence[Frame]) -> dict[str, int]:
    """Multiplicities may differ only where the composition tells them apart."""
    first: dict[str, Frame] = {}
    spins = {}
    for frame in frames:
        if frame.spin is not None:
            other = first.setdefault(formula(frame), frame)
            if frame.spin != other.spin:
                raise InputError(
                    f"{frame.origin} has spin multiplicity {frame.spin}, but {other.origin} has {other.spin} "
                    "with the same atoms. The model takes no spin as an input, so train one model per state."
                )
            if frame.spin != lowest_spin(frame):
                spins[formula(frame)] = frame.spin
    return spins
