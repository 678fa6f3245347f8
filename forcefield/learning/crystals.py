"""Random strained cells, point defects and slabs of a crystal, small enough for a quantum code."""

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.geometry import get_distances

from forcefield.analysis.crystal import Crystal, may_replace, replaced, with_copy, without
from forcefield.data.neighbors import find_neighbors

_STRAINS = (0.01, 0.07)  # the range of a cell's largest component
_STRAINED_ATOMS = 16  # a stress needs no large cell
_THICKNESS, _WIDTH = (8.0, 12.0), 5.0  # Å, of slabs
_TRIAL_PLACES = 100  # for an interstitial, which takes the roomiest
_CLOSEST, _PUSHES = 0.85, 20  # of a pair's usual distance, to which its neighbours then make way
_MOST_SWAPS = 6
_DEFECTS = {"none": 0.1, "vacancy": 0.35, "antisite": 0.25, "swaps": 0.1, "interstitial": 0.2}


def strained(atoms: Atoms, size: float, rng: np.random.Generator) -> Atoms:
    """A copy, with no component of its strain beyond `size`."""
    atoms, strain = atoms.copy(), rng.uniform(-size, size, (3, 3))
    atoms.set_cell(atoms.cell @ (np.eye(3) + (strain + strain.T) / 2), scale_atoms=True)
    return atoms


def _with_room(atoms: Atoms, bulk: Atoms) -> Atoms:
    """In place. A model cannot relax a contact that it has never seen, and its label would be an outlier."""
    usual = np.add.outer(covalent_radii, covalent_radii)  # or less, where the crystal has that
    reach = 2 * covalent_radii[atoms.numbers].max()
    pairs = find_neighbors(bulk.positions, bulk.cell.array, bulk.pbc, reach)
    kinds = bulk.numbers[pairs.receivers], bulk.numbers[pairs.senders]
    np.minimum.at(usual, kinds, np.linalg.norm(pairs.vectors, axis=1))
    for _ in range(_PUSHES):
        pairs = find_neighbors(atoms.positions, atoms.cell.array, atoms.pbc, reach)
        wanted = _CLOSEST * usual[atoms.numbers[pairs.receivers], atoms.numbers[pairs.senders]]
        overlaps = (wanted / np.linalg.norm(pairs.vectors, axis=1) - 1).clip(min=0)
        np.add.at(atoms.positions, pairs.senders, 0.3 * overlaps[:, None] * pairs.vectors)
    return atoms


class Variants:
    def __init__(self, crystal: Crystal, most_atoms: int, rng: np.random.Generator) -> None:
        self._crystal, self._most_atoms, self._rng = crystal, most_atoms, rng

    def supercell(self, most_atoms: int | None = None) -> Atoms:
        cells = self._crystal.supercells(min(most_atoms or self._most_atoms, self._most_atoms))
        return cells[self._rng.integers(len(cells))]

    def strain(self) -> Atoms:
        atoms, size = self.supercell(_STRAINED_ATOMS), np.exp(self._rng.uniform(*np.log(_STRAINS)))
        atoms.set_cell(atoms.cell * (1 + size * self._rng.uniform(-1, 1) / 2), scale_atoms=True)
        return strained(atoms, size, self._rng)

    def defects(self) -> Atoms:
        atoms, rng = self.supercell(), self._rng
        kind, atom = rng.choice([*_DEFECTS], p=[*_DEFECTS.values()]), self._any_atom(atoms)
        partners = [at for at, each in enumerate(atoms.numbers) if may_replace(atoms.numbers[atom], each)]
        if kind == "none" or len(atoms) < 3:
            return atoms
        if kind == "interstitial" and len(atoms) < self._most_atoms:
            places = rng.random((_TRIAL_PLACES, 3)) @ atoms.cell.array
            room = get_distances(places, atoms.positions, atoms.cell, True)[1].min(axis=1)
            return _with_room(with_copy(atoms, atom, places[room.argmax()]), atoms)
        if kind == "antisite" and partners:
            return replaced(atoms, atom, rng.choice(partners))
        if kind == "swaps" and partners:
            own = np.flatnonzero(atoms.numbers == atoms.numbers[atom])
            for _ in range(rng.integers(1, _MOST_SWAPS + 1)):
                pair = np.array([rng.choice(own), rng.choice(partners)])
                atoms.positions[pair] = atoms.positions[pair[::-1]]
            return atoms
        return without(atoms, atom)

    def surfaces(self) -> Atoms:
        """The bulk, if no slab is small enough."""
        slabs = [*self._crystal.slabs(self._rng.uniform(*_THICKNESS), _WIDTH, self._most_atoms).values()]
        return slabs[self._rng.integers(len(slabs))] if slabs else self.supercell()

    def _any_atom(self, atoms: Atoms) -> int:
        """Each element is as likely as any other."""
        element = self._rng.choice(np.unique(atoms.numbers))
        return int(self._rng.choice(np.flatnonzero(atoms.numbers == element)))
