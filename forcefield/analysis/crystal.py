"""A crystal's standard cells, and the supercells, point defects and slabs that are built from them."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import spglib
from ase import Atoms
from ase.build import surface
from ase.data import atomic_numbers

from forcefield.errors import InputError

SITE = "start_atom"  # an array: the atom of the given structure whose element, mass and moment each one has

Miller = tuple[int, int, int]

_PRECISION = 0.01  # Å, to which a symmetry must hold
_VACUUM = 12.0  # Å
_SAME_PLANE = 0.05  # Å
_ANIONS = [atomic_numbers[each] for each in ("H", "C", "N", "O", "F", "S", "Cl", "Se", "Br", "I")]
# The rows of a primitive cell, in those of the conventional one.
_CENTRINGS = {
    "P": np.eye(3),
    "F": (1 - np.eye(3)) / 2,
    "I": 0.5 - np.eye(3),
    "C": np.array([[1, -1, 0], [1, 1, 0], [0, 0, 2]]) / 2,
    "A": np.array([[2, 0, 0], [0, 1, 1], [0, -1, 1]]) / 2,
    "R": np.array([[2, 1, 1], [-1, 1, 1], [-1, -2, 1]]) / 3,
}


class System(NamedTuple):
    last_group: int
    parameters: str  # those of the lattice that are free
    elastic: tuple[int, ...]  # the main constants, in Voigt's notation
    faces: tuple[Miller, ...]


_ORTHORHOMBIC = (11, 22, 33, 12, 13, 23, 44, 55, 66), ((1, 0, 0), (0, 1, 0), (0, 0, 1))
_SYSTEMS = [
    System(2, "abcαβγ", *_ORTHORHOMBIC),
    System(15, "abcβ", *_ORTHORHOMBIC),
    System(74, "abc", *_ORTHORHOMBIC),
    System(142, "ac", (11, 33, 12, 13, 44, 66), ((0, 0, 1), (1, 0, 0), (1, 1, 0))),
    System(194, "ac", (11, 33, 12, 13, 44), ((0, 0, 1), (1, 0, 0), (1, 1, 0))),
    System(230, "a", (11, 12, 44), ((1, 0, 0), (1, 1, 0), (1, 1, 1))),
]


@dataclasses.dataclass(frozen=True)
class Crystal:
    """How often a cell is repeated follows from `given`, so that it is the same for any relaxed form."""

    given: Atoms  # the conventional cell
    conventional: Atoms
    group: str  # Hermann and Mauguin's symbol
    system: System
    orbits: np.ndarray  # [conventional atoms], equal where sites are equivalent
    in_primitive: np.ndarray  # [primitive atoms], their indices in the conventional cell

    @classmethod
    def of(cls, atoms: Atoms) -> Self:
        """Atoms with different initial moments or charges are not equivalent."""
        marks = [atoms.numbers, atoms.get_initial_magnetic_moments(), atoms.get_initial_charges()]
        _, firsts, kinds = np.unique(np.column_stack(marks).round(3), True, True, axis=0)
        cell = atoms.cell.array.tolist(), atoms.get_scaled_positions().tolist(), kinds.ravel().tolist()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of how it fails
            found = spglib.get_symmetry_dataset(cell, _PRECISION)
        if found is None:
            raise InputError("its symmetry cannot be found, as two atoms lie at one point.")
        marked = atoms.copy()
        marked.arrays[SITE], marked.constraints = np.arange(len(atoms)), []
        conventional = marked[firsts[found.std_types]]
        conventional.cell = found.std_lattice
        conventional.set_scaled_positions(found.std_positions)
        by_primitive = found.crystallographic_orbits[np.unique(found.mapping_to_primitive, True)[1]]
        system = next(each for each in _SYSTEMS if found.number <= each.last_group)
        places = found.std_mapping_to_primitive
        symbol = found.international
        return cls(
            conventional, conventional, symbol, system, by_primitive[places], np.unique(places, True)[1]
        )

    def relaxed_to(self, conventional: Atoms) -> Self:
        return dataclasses.replace(self, conventional=conventional)

    @property
    def primitive(self) -> Atoms:
        return self._primitive_of(self.conventional)

    def _primitive_of(self, conventional: Atoms) -> Atoms:
        atoms = conventional[self.in_primitive]
        atoms.cell = _CENTRINGS[self.group[0]] @ conventional.cell.array
        atoms.wrap()
        return atoms

    def repeats(self, width: float, most_atoms: int, primitive: bool = False) -> np.ndarray:
        """[3], for a supercell that is `width` (Å) wide, or as wide as `most_atoms` allow."""
        atoms = self._primitive_of(self.given) if primitive else self.given
        counts = [*_growing(atoms, most_atoms)]
        return next((each for each in counts if (each * _widths(atoms)).min() >= width), counts[-1])

    def supercells(self, most_atoms: int) -> list[Atoms]:
        """The widest with at most so many atoms, or else the primitive cell."""
        pairs = (self._primitive_of(self.given), self.primitive), (self.given, self.conventional)
        found = {
            len(given) * counts.prod(): ((counts * _widths(given)).min(), atoms, counts)
            for given, atoms in pairs
            for counts in _growing(given, most_atoms)
            if len(given) <= max(most_atoms, len(self.in_primitive))
        }
        widest = max(width for width, *_ in found.values())
        wide = [atoms.repeat(counts) for width, atoms, counts in found.values() if width > 0.85 * widest]
        return [each for each in wide if len(each) > 0.4 * max(map(len, wide))]

    def slabs(self, thickness: float, width: float = 0, most_atoms: float = math.inf) -> dict[Miller, Atoms]:
        """Of the bulk's composition, periodic across a vacuum along z. Polar faces are left out.

        They get the `thickness` and then the `width` (Å) as far as `most_atoms` allow.
        """
        found = {}
        for face in self.system.faces:
            spacing = 1 / np.linalg.norm(face @ self.given.cell.reciprocal())
            layers = int(min(math.ceil(thickness / spacing), most_atoms / len(self.given)))
            if layers * spacing >= thickness / 2:
                found[face] = min(self._cuts(face, layers), key=lambda each: round(_polarity(each), 1))
        least = min(map(_polarity, found.values()), default=0)
        kept = {face: each for face, each in found.items() if _polarity(each) < least + _SAME_PLANE}
        for face, slab in kept.items():
            for axis in (0, 1):
                counts = np.ones(3, int)
                counts[axis] = max(min(math.ceil(width / _widths(slab)[axis]), most_atoms / len(slab)), 1)
                kept[face] = slab = slab.repeat(counts)
        return kept

    def _cuts(self, face: Miller, layers: int) -> Iterator[Atoms]:
        """Each termination, from the widest gap between planes down."""
        tall = surface(self.conventional, face, layers + 2)
        spacing = 1 / np.linalg.norm(face @ self.conventional.cell.reciprocal())
        planes = np.sort(heights := tall.positions[:, 2])
        gaps, middles = np.diff(planes), (planes[1:] + planes[:-1]) / 2
        is_cut = (gaps > min(_SAME_PLANE, gaps.max() / 2)) & (middles < planes[0] + spacing)
        for cut in middles[is_cut][np.argsort(-gaps[is_cut].round(2), kind="stable")]:
            slab = tall[(heights > cut) & (heights < cut + layers * spacing)]
            slab.center(_VACUUM / 2, axis=2)
            slab.pbc, slab.info = True, dict(self.given.info)
            del slab.arrays["tags"]
            yield slab


def may_replace(first: int, second: int) -> bool:
    """By atomic numbers. An anion does not take a cation's site."""
    return first != second and (first in _ANIONS) == (second in _ANIONS)


def without(atoms: Atoms, index: int) -> Atoms:
    return atoms[np.arange(len(atoms)) != index]


def with_copy(atoms: Atoms, index: int, position: np.ndarray) -> Atoms:
    """With one more atom like that of the `index`."""
    grown = atoms + atoms[[index]]
    grown.positions[-1] = position
    return grown


def replaced(atoms: Atoms, index: int, by: int) -> Atoms:
    """The atom `index` has become like the atom `by`."""
    return without(with_copy(atoms, by, atoms.positions[index]), index)


def _widths(atoms: Atoms) -> np.ndarray:
    return 1 / np.linalg.norm(atoms.cell.reciprocal(), axis=1)


def _growing(atoms: Atoms, most_atoms: int) -> Iterator[np.ndarray]:
    """Counts [3] of cells, each one longer where the last was narrowest."""
    counts = np.ones(3, int)
    while counts.prod() == 1 or counts.prod() * len(atoms) <= most_atoms:
        yield counts
        counts = counts + np.eye(3, dtype=int)[(counts * _widths(atoms)).round(3).argmin()]


def _polarity(slab: Atoms) -> float:
    """Å, between the mean heights of the anions and of the other atoms."""
    is_anion, heights = np.isin(slab.numbers, _ANIONS), slab.positions[:, 2]
    is_ionic = is_anion.any() and not is_anion.all()
    return float(abs(heights[is_anion].mean() - heights[~is_anion].mean())) if is_ionic else 0.0
