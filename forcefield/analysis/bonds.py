"""Covalent bonds between non-metals, and whether a trajectory keeps them."""

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.symbols import symbols2numbers

from forcefield.data.neighbors import find_neighbors

_NON_METALS = symbols2numbers(["H", "B", "C", "N", "O", "F", "P", "S", "Cl", "Se", "Br", "I"])
_AT_START, _FORMED, _BROKEN = 1.2, 1.35, 1.65  # times the sum of the covalent radii

Pair = tuple[int, int]


class Bonds:
    def __init__(self, start: Atoms) -> None:
        self._first = {pair for pair, length in _lengths(start).items() if length < _AT_START}

    def broken(self, atoms: Atoms) -> list[Pair]:
        """Those of the start that are gone, unless one of their atoms has a new bond instead."""
        lengths = _lengths(atoms)
        formed = (pair for pair, length in lengths.items() if length < _FORMED and pair not in self._first)
        rebonded = {atom for pair in formed for atom in pair}
        return sorted(pair for pair in self._first - lengths.keys() if rebonded.isdisjoint(pair))


def _lengths(atoms: Atoms) -> dict[Pair, float]:
    """Of the pairs that are not too far apart to be bonded, over the sums of their radii."""
    chosen = np.flatnonzero(np.isin(atoms.numbers, _NON_METALS))
    if not len(chosen):
        return {}
    radii = covalent_radii[atoms.numbers[chosen]]
    near = find_neighbors(atoms.positions[chosen], atoms.cell.array, atoms.pbc, 2 * _BROKEN * radii.max())
    lengths = np.linalg.norm(near.vectors, axis=1) / (radii[near.receivers] + radii[near.senders])
    edges = np.flatnonzero((lengths < _BROKEN) & (near.receivers < near.senders))
    edges = edges[np.argsort(-lengths[edges])]  # so that the nearest image counts
    pairs = zip(chosen[near.receivers[edges]].tolist(), chosen[near.senders[edges]].tolist(), strict=True)
    return dict(zip(pairs, lengths[edges].tolist(), strict=True))
