"""Measuring the training frames, so that the model's scales fit any data set."""

from collections.abc import Iterable, Sequence

import numpy as np
from ase.data import covalent_radii

from forcefield.data.contacts import ELEMENTS, Contacts, chunks
from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.model.states import StateCounter
from forcefield.model.statistics import Statistics

_SMALLEST_FORCE_SCALE = 1e-3  # eV/Å
_MOST_GROUPS = 4  # a step's cost grows with their square
_LONGEST_CONTACT = 0.8  # of the cutoff; leaves the model room to fade out beyond a pair's shortest distance


def measure_statistics(
    frames: Iterable[Frame], sample: Sequence[Frame], cutoff: float, known: Statistics | None = None
) -> Statistics:
    """`frames` stream past once. What is only typical comes from a `sample` of them.

    A statistics that is `known` is extended, and keeps its groups and its scale.
    """
    contacts, atoms, states = (
        Contacts(cutoff),
        np.zeros(ELEMENTS, np.int64),
        StateCounter(known.states if known else None),
    )
    for chunk in chunks(frames):
        for fault in contacts.add(chunk).faults.values():
            raise fault
        atoms += np.bincount(np.concatenate([frame.numbers for frame in chunk]), minlength=ELEMENTS)
        for frame in chunk:
            states.add(frame)
    numbers = np.flatnonzero(atoms)
    if known:
        numbers, old = np.union1d(numbers, known.numbers), np.ix_(known.numbers, known.numbers)
        contacts.shortest[old] = np.minimum(contacts.shortest[old], known.shortest_distances)
    shortest = contacts.shortest[np.ix_(numbers, numbers)]
    if np.isinf(shortest).all():
        raise InputError(
            f"No two training atoms are within the cutoff of {cutoff:g} Å. Raise model.cutoff, or check "
            "the length unit."
        )
    bond_lengths = np.add.outer(covalent_radii[numbers], covalent_radii[numbers])
    shortest = np.where(np.isinf(shortest), bond_lengths, shortest).clip(max=_LONGEST_CONTACT * cutoff)
    bonds = _hydrogen_bonds(contacts, numbers, known)
    if known:
        return Statistics(
            numbers, shortest, _more_groups(known, numbers), known.force_scale, states.states(), bonds
        )
    groups = _groups(covalent_radii[numbers], atoms[numbers])
    return Statistics(numbers, shortest, groups, _force_scale(sample), states.states(), bonds)


def _hydrogen_bonds(contacts: Contacts, numbers: np.ndarray, known: Statistics | None) -> np.ndarray:
    """[elements] Å. A partner that no hydrogen had gets the sum of the radii."""
    longest = np.maximum(contacts.hydrogen_bonds, covalent_radii[1] + covalent_radii)
    if known and known.numbers[0] == 1:
        longest[known.numbers] = np.maximum(longest[known.numbers], known.hydrogen_bonds)
        longest *= known.hydrogen_bonds.any()
    return longest[numbers] * (numbers[0] == 1 and not contacts.has_free_hydrogen)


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


def _more_groups(known: Statistics, numbers: np.ndarray) -> np.ndarray:
    """[elements]: a new element has a group of its own while there is room, and else joins the most alike."""
    groups, count = known.groups[known.most_alike(numbers)], known.group_count
    newcomers = np.flatnonzero(~np.isin(numbers, known.numbers))[: max(_MOST_GROUPS - count, 0)]
    groups[newcomers] = count + np.arange(len(newcomers))
    return groups


def _force_scale(frames: Sequence[Frame]) -> float:
    """The forces' root mean square; or, where symmetry or missing labels hide them, the energies' per Å."""
    scales = [_SMALLEST_FORCE_SCALE]
    forces = [frame.forces[frame.component_weights > 0] for frame in frames if frame.forces is not None]
    if forces:
        scales.append(np.sqrt(np.mean(np.concatenate(forces) ** 2)))
    labelled = [(frame.energy, frame.numbers) for frame in frames if frame.energy is not None]
    if labelled:
        shares = np.array([np.bincount(own, minlength=ELEMENTS) / len(own) for _, own in labelled])
        shares = shares[:, shares.any(axis=0)]
        energies = np.array([energy / len(own) for energy, own in labelled])
        scales.append(np.std(energies - shares @ np.linalg.lstsq(shares, energies, rcond=None)[0]))
    return float(max(scales))
