"""Measuring the training frames, so that the model's scales fit any data set."""

from collections.abc import Iterable, Sequence

import numpy as np
from ase.data import covalent_radii

from forcefield.data.contacts import ELEMENTS, RADII, Contacts, chunks
from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.model.blocks.elements import bond_lengths
from forcefield.model.states import StateCounter
from forcefield.model.statistics import Statistics

_SMALLEST_FORCE_SCALE = 1e-3  # eV/Å
_MOST_GROUPS = 4  # a step's cost grows with their square, so more elements than this share one spline
_LONGEST_CONTACT = 0.8  # of the cutoff; leaves the model room to fade out beyond a pair's shortest distance
_FEW = 4  # different distances of a pair, which may all be strays
_LONGEST_GAP = 0.06  # bond lengths above the shortest distance, so that a coarse scan is still learned


class _Contacts(Contacts):
    """Also keeps the few shortest different distances of each pair, within the sum of its radii."""

    def __init__(self, reach: float) -> None:
        super().__init__(reach)
        self.few = np.full((ELEMENTS, ELEMENTS, _FEW), np.inf)  # Å, rising

    def _note(self, first: np.ndarray, second: np.ndarray, distances: np.ndarray) -> None:
        super()._note(first, second, distances)
        is_short = distances < np.minimum(self.few[first, second, -1], RADII[first] + RADII[second])
        # Rounded, so that the copies of a bond in a symmetric structure count once.
        codes, short = (first * ELEMENTS + second)[is_short], distances[is_short].round(4)
        for code in np.unique(codes):
            few = self.few[divmod(code, ELEMENTS)]
            merged = np.union1d(few, short[codes == code])[:_FEW]
            few[: len(merged)] = merged


def measure_statistics(
    frames: Iterable[Frame],
    sample: Sequence[Frame],
    cutoff: float,
    known: Statistics | None = None,
    held_out: Iterable[Frame] = (),
) -> Statistics:
    """`frames` stream past once. What is only typical comes from a `sample` of them.

    Those that are `known` are extended, and keep their groups and their scale. Of `held_out`, only the
    states are noted, so that the model accepts them.
    """
    contacts, numbers = _Contacts(cutoff), np.zeros(0, np.int64)
    states = StateCounter(known.states if known else None)
    for chunk in chunks(frames):
        for fault in contacts.add(chunk).faults.values():
            raise fault
        numbers = np.union1d(numbers, np.concatenate([frame.numbers for frame in chunk]))
        for frame in chunk:
            states.add(frame)
    for frame in held_out:
        states.add(frame)
    last_few = contacts.few[:, :, -1]
    if known:
        numbers, old = np.union1d(numbers, known.numbers), np.ix_(known.numbers, known.numbers)
        contacts.shortest[old] = np.minimum(contacts.shortest[old], known.shortest_distances)
        last_few[old] = np.minimum(last_few[old], known.sparse_distances)
    shortest = contacts.shortest[np.ix_(numbers, numbers)]
    if np.isinf(shortest).all():
        raise InputError(
            f"No two training atoms are within the cutoff of {cutoff:g} Å. Raise model.cutoff, or check "
            "the length unit."
        )
    usual = np.add.outer(covalent_radii[numbers], covalent_radii[numbers])
    shortest = np.where(np.isinf(shortest), usual, shortest).clip(max=_LONGEST_CONTACT * cutoff)
    sparse = np.minimum(last_few[np.ix_(numbers, numbers)], shortest + _LONGEST_GAP * bond_lengths(numbers))
    if known:
        groups, scale = _more_groups(known, numbers), known.force_scale
    else:
        groups, scale = np.arange(len(numbers)) * (len(numbers) <= _MOST_GROUPS), _force_scale(sample)
    return Statistics(numbers, shortest, sparse, groups, scale, states.states())


def _more_groups(known: Statistics, numbers: np.ndarray) -> np.ndarray:
    """[elements]: a new element has a group of its own while there is room, and else joins the most alike."""
    groups, count = known.groups[known.most_alike(numbers)], known.group_count
    added = np.flatnonzero(~np.isin(numbers, known.numbers))[: max(_MOST_GROUPS - count, 0)]
    groups[added] = count + np.arange(len(added))
    return groups


def _force_scale(frames: Sequence[Frame]) -> float:
    """The forces' root mean square; or, where symmetry or missing labels hide them, the energies' per Å."""
    scales = [_SMALLEST_FORCE_SCALE]
    forces = [frame.forces[frame.component_weights > 0] for frame in frames if frame.forces is not None]
    if forces:
        scales.append(np.sqrt(np.mean(np.concatenate(forces) ** 2)))
    labelled = [(frame.energy, frame.numbers) for frame in frames if frame.energy is not None]
    if labelled:
        fractions = np.array([np.bincount(own, minlength=ELEMENTS) / len(own) for _, own in labelled])
        fractions = fractions[:, fractions.any(axis=0)]
        energies = np.array([energy / len(own) for energy, own in labelled])
        scales.append(np.std(energies - fractions @ np.linalg.lstsq(fractions, energies, rcond=None)[0]))
    return float(max(scales))
