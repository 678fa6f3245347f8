"""How close atoms come to each other, over any number of frames."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from ase.data import covalent_radii, vdw_radii

from forcefield.data.frame import Frame
from forcefield.data.neighbors import MAX_COORDINATE, MIN_DISTANCE, find_neighbors
from forcefield.errors import FrameError, InputError

ELEMENTS = len(covalent_radii)  # an atomic number is an index below this
NOBLE_GASES = [2, 10, 18, 36, 54, 86]  # they touch without bonding
RADII = np.where(np.isin(np.arange(ELEMENTS), NOBLE_GASES), np.resize(vdw_radii, ELEMENTS), covalent_radii)
ENOUGH_CONTACTS = 20

_CHUNK_ATOMS, _CHUNK_FRAMES = 10_000, 1000
_SMALL_MOLECULE = 60  # atoms, up to which trying every pair is faster than a search
_Item = TypeVar("_Item")


def chunks(items: Iterable[_Item]) -> Iterator[list[_Item]]:
    """Consecutive items in lists whose frames are worth handling as arrays."""
    chunk: list[_Item] = []
    atoms = 0
    for item in items:
        chunk.append(item)
        atoms += len(item.numbers) if isinstance(item, Frame) else 0
        if atoms >= _CHUNK_ATOMS or len(chunk) == _CHUNK_FRAMES:
            yield chunk
            chunk, atoms = [], 0
    if chunk:
        yield chunk


@dataclass(frozen=True)
class Closest:
    """Each frame's most squeezed pair: that with the least ratio of its distance to the sum of its radii."""

    ratios: np.ndarray  # [frames], at most 1
    distances: np.ndarray  # [frames] Å; meaningless where the ratio is 1, like the atoms
    atoms: np.ndarray  # [frames, 2]
    faults: dict[int, FrameError]  # by position, the frames whose pairs cannot be listed


class Contacts:
    """The shortest distance of each pair of elements, as far as `reach` in Å."""

    def __init__(self, reach: float) -> None:
        self._reach = reach
        self.shortest = np.full((ELEMENTS, ELEMENTS), np.inf)  # Å
        self.counts = np.zeros((ELEMENTS, ELEMENTS), np.int64)  # of ordered pairs in reach; exact while few

    def add(self, frames: Sequence[Frame]) -> Closest:
        count = len(frames)
        closest = Closest(np.ones(count), np.zeros(count), np.zeros((count, 2), np.int64), {})
        by_size = defaultdict(list)
        for at, frame in enumerate(frames):
            is_small = len(frame.numbers) <= _SMALL_MOLECULE and not frame.pbc.any()
            by_size[len(frame.numbers) if is_small else None].append(at)
        by_size.pop(1, None)
        others = [by_size.pop(None, [])]
        others += [self._add_molecules(frames, np.array(places), closest) for places in by_size.values()]
        for at in sorted(itertools.chain(*others)):
            try:
                self._add_by_search(frames[at], at, closest)
            except InputError as error:
                closest.faults[at] = FrameError(f"{error}.", frames[at].origin, getattr(error, "atom", None))
        return closest

    def extend(self, other: "Contacts") -> None:
        self.shortest = np.minimum(self.shortest, other.shortest)
        self.counts += other.counts

    def _add_molecules(self, frames: Sequence[Frame], places: np.ndarray, closest: Closest) -> list[int]:
        """For frames of one size. Returns the places of those that a search will refuse."""
        numbers = np.array([frames[at].numbers for at in places.tolist()])
        positions = np.array([frames[at].positions for at in places.tolist()])
        is_near = np.abs(positions).max(axis=(1, 2)) < MAX_COORDINATE
        positions[~is_near] = 0
        pairs = np.array(np.triu_indices(numbers.shape[1], 1))
        vectors = positions[:, pairs[0]] - positions[:, pairs[1]]
        distances = np.sqrt(np.einsum("fpx,fpx->fp", vectors, vectors))
        is_sound = distances.min(axis=1) >= MIN_DISTANCE
        distances[~is_sound[:, None] | (distances >= self._reach)] = np.inf
        first, second = numbers[:, pairs[0]], numbers[:, pairs[1]]
        ratios = distances / (RADII[first] + RADII[second])
        worst = np.arange(len(places)), ratios.argmin(axis=1)
        closest.ratios[places], closest.distances[places] = np.minimum(ratios[worst], 1), distances[worst]
        closest.atoms[places] = pairs.T[worst[1]]
        near = np.isfinite(distances)
        self._note(first[near], second[near], distances[near])
        self._note(second[near], first[near], distances[near])
        return [*places[~is_sound].tolist()]

    def _add_by_search(self, frame: Frame, at: int, closest: Closest) -> None:
        found = find_neighbors(frame.positions, frame.cell, frame.pbc, self._cutoff_for(frame))
        if len(found.vectors):
            first, second = frame.numbers[found.receivers], frame.numbers[found.senders]
            distances = np.sqrt(np.einsum("px,px->p", found.vectors, found.vectors))
            ratios = distances / (RADII[first] + RADII[second])
            worst = ratios.argmin()
            closest.ratios[at], closest.distances[at] = min(ratios[worst], 1), distances[worst]
            closest.atoms[at] = sorted((found.receivers[worst], found.senders[worst]))
            self._note(first, second, distances)

    def _cutoff_for(self, frame: Frame) -> float:
        """Once pairs are well known, only a shorter distance is news, and a short search is cheap."""
        elements = np.flatnonzero(np.bincount(frame.numbers))
        pairs = elements[:, None], elements
        if self.counts[pairs].min() < 2 * ENOUGH_CONTACTS:
            return self._reach
        needed = max(self.shortest[pairs].max(), 2 * RADII[elements].max())
        return min(float(needed), self._reach)

    def _note(self, first: np.ndarray, second: np.ndarray, distances: np.ndarray) -> None:
        codes = first * ELEMENTS + second
        np.minimum.at(self.shortest.reshape(-1), codes, distances)
        np.add.at(self.counts.reshape(-1), codes, 1)
