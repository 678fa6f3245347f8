"""What is kept of a stream of predictions, in bounded memory, to judge the model by afterwards."""

import heapq
import random
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from ase import units
from ase.data import covalent_radii

from forcefield.data.contacts import ELEMENTS
from forcefield.data.frame import ISOLATING_WIDTH, Frame
from forcefield.data.properties import Prediction

_LARGEST_EXAMPLE = 500  # atoms
_MOST_COMPOSITIONS = 300
_HIGH_STRESS = 20 * units.GPa
_LEAST_PACKING = 0.12  # by covalent spheres: solid argon has 0.13, and water 0.05

_Item = TypeVar("_Item")


class Sample(Generic[_Item]):
    """Items at random, whose sizes sum to at most `room`. The same stream gives the same ones."""

    def __init__(self, room: int) -> None:
        self._room = self._free = room
        self._heap: list[tuple[float, int, _Item]] = []
        self._rng = random.Random(0)

    def add(self, item: _Item, size: int = 1) -> None:
        if size <= self._room:
            heapq.heappush(self._heap, (self._rng.random(), size, item))
            self._free -= size
        while self._free < 0:
            self._free += heapq.heappop(self._heap)[1]

    def __iter__(self) -> Iterator[_Item]:
        return (item for *_, item in self._heap)


class Summary(NamedTuple):
    """Of one frame, in eV and Å. A value is NaN without its label."""

    counts: np.ndarray  # [ELEMENTS] of atoms
    state: int
    volume: float  # per atom
    energy: float  # the label, per atom
    offset: float  # the potential's, per atom
    energy_error: float  # absolute, per atom
    components: int  # of forces, that are labels
    force: float  # their mean absolute value
    force_error: float


class Examples:
    """For each composition and state, the molecule or the crystal with the lowest energy per atom.

    Surfaces, liquids of molecules and cells under high stress stand in only where there is nothing else.
    """

    def __init__(self) -> None:
        self._lowest: dict[Hashable, tuple[tuple[bool, bool, float], Frame]] = {}
        self._counts: Counter[Hashable] = Counter()

    def add(self, frame: Frame, result: Prediction) -> None:
        """The higher of the label and the prediction counts, as either may be far off."""
        if (energy := result.energy) is None or len(frame.numbers) > _LARGEST_EXAMPLE:
            return
        counts, is_periodic = np.bincount(frame.numbers, minlength=ELEMENTS), bool(frame.pbc.any())
        key = (
            is_periodic,
            frame.charge,
            frame.spin_excess,
            (reduced(counts) if is_periodic else counts).tobytes(),
        )
        if key not in self._lowest and len(self._lowest) >= _MOST_COMPOSITIONS:
            return
        height = max(energy, energy if frame.energy is None else frame.energy) / len(frame.numbers)
        stress = result.stress if frame.stress is None else frame.stress
        is_stressed = stress is not None and np.abs(stress).max() > _HIGH_STRESS
        rank = (is_periodic and not is_crystal(frame), bool(is_stressed), height)
        self._counts[key] += 1
        if key not in self._lowest or rank < self._lowest[key][0]:
            self._lowest[key] = rank, frame

    def include(self, other: "Examples") -> None:
        self._counts += other._counts
        for key, found in other._lowest.items():
            self._lowest[key] = min(self._lowest.get(key, found), found, key=lambda each: each[0])

    def __iter__(self) -> Iterator[Frame]:
        """The commonest compositions first, and among equals the simplest, but those under stress last."""

        def order(key: Hashable) -> tuple[bool, int, int]:
            (_, is_stressed, _), frame = self._lowest[key]
            return is_stressed, -self._counts[key], len({*frame.numbers.tolist()})

        return (self._lowest[key][1] for key in sorted(self._lowest, key=order))


def reduced(counts: np.ndarray) -> np.ndarray:
    return counts // np.gcd.reduce(counts)


def fills_its_cell(frame: Frame) -> bool:
    """Periodic and without vacuum, so that scaling its cell is like compressing it."""
    if not (frame.pbc.all() and frame.volume):
        return False
    inverse = np.linalg.inv(frame.cell)
    places = np.sort(frame.positions @ inverse % 1, axis=0)
    gaps = np.diff(places, axis=0, append=places[:1] + 1).max(axis=0) / np.linalg.norm(inverse, axis=0)
    return bool(gaps.max() < ISOLATING_WIDTH)


def is_crystal(frame: Frame) -> bool:
    """Dense, unlike a liquid of molecules, and without vacuum."""
    filled = 4 / 3 * np.pi * np.sum(covalent_radii[frame.numbers] ** 3)
    return fills_its_cell(frame) and bool(filled > _LEAST_PACKING * frame.volume)
