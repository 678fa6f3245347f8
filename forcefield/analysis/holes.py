"""Looking for places where two atoms fall into each other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from ase import units

from forcefield.data.batch import Graph
from forcefield.data.contacts import NOBLE_GASES
from forcefield.data.frame import Frame
from forcefield.model.dimers import scan_dimers
from forcefield.model.potential import Potential

_INSIDE = np.array([0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.45, 0.3])  # times the shortest training distance
_DEPTH = 0.5  # eV by which a hole lies below the way into it
_TRIPLE_BOND = 0.75  # its length, over a single bond's
_MOST_BONDS = 6  # between two atoms, as in W₂


class Hole(NamedTuple):
    pair: str
    distance: float  # Å
    depth: float  # eV
    frame: Frame


def find_holes(potential: Potential, structures: Sequence[Graph]) -> list[Hole]:
    """Scans every pair of elements as a dimer, and then its closest two atoms in the smallest structure."""
    dimers = _in_dimers(potential, scanned_species(potential, structures))
    return [*dimers, *_in_structures(potential, structures)]


def scanned_species(potential: Potential, structures: Sequence[Graph]) -> np.ndarray:
    """All of a trained model's. Most of a pretrained one's have no bearing on these structures."""
    present = np.unique(np.concatenate([each.species for each in structures]))
    return present if potential.is_pretrained else np.arange(len(potential.elements))


def _in_dimers(potential: Potential, species: np.ndarray) -> Iterator[Hole]:
    statistics, pairs = potential.statistics, species[np.argwhere(np.tri(len(species)).T)]
    # A lone pair's bond may be far shorter than any in a solid.
    lengths = _TRIPLE_BOND * potential.bond_lengths
    shortest = np.minimum(statistics.shortest_distances, lengths)[*pairs.T]
    outside = np.linspace(potential.cutoff, shortest, 32, axis=1)
    distances = np.concatenate([outside, shortest[:, None] * _INSIDE], axis=1)
    curves, _ = scan_dimers(potential, pairs, distances)
    for pair, scan, energies in zip(pairs, distances, curves, strict=True):
        length, binding = scan[energies.argmin()], -energies.min()
        if depth := _depth(energies) if binding < _deepest_bond(potential, pair, length) else binding:
            positions, name = np.array([[0, 0, 0], [length, 0, 0]]), _name(potential, pair)
            frame = Frame(statistics.numbers[pair], positions, np.zeros((3, 3)), np.zeros(3, bool))
            yield Hole(name, length, depth, replace(frame, origin=f"a lone {name} pair"))


def _deepest_bond(potential: Potential, pair: np.ndarray, length: float) -> float:
    """eV. Each pair of electrons that two atoms can share gains less than Coulomb's energy at their distance.

    The model also gives each atom the binding energy that it has in the data, as soon as it has a neighbour.
    """
    numbers = potential.statistics.numbers[pair]
    valences = [min(z - core for core in (0, *NOBLE_GASES) if core < z) for z in numbers]
    bonds = min(*valences, _MOST_BONDS)
    return bonds * units.Hartree * units.Bohr / length - potential.binding_energies[pair].clip(max=0).sum()


def _in_structures(potential: Potential, structures: Sequence[Graph]) -> Iterator[Hole]:
    elements, scanned = len(potential.elements), set()
    for graph in sorted(structures, key=lambda each: len(each.species)):
        frame, near = graph.frame, graph.neighbors
        lengths = np.linalg.norm(near.vectors, axis=1)
        fixed, moved = graph.species[near.receivers], graph.species[near.senders]
        edges = np.flatnonzero((fixed >= moved) & (near.receivers != near.senders))  # the lighter one moves
        edges = edges[np.argsort(lengths[edges])]
        for edge in edges[np.unique((fixed * elements + moved)[edges], return_index=True)[1]]:
            if (pair := (moved[edge], fixed[edge])) in scanned:
                continue
            scanned.add(pair)
            shortest = min(potential.statistics.shortest_distances[pair], lengths[edge])
            distances = np.concatenate([np.linspace(lengths[edge], shortest, 4), shortest * _INSIDE])
            shifts = (distances / lengths[edge] - 1)[:, None] * near.vectors[edge]
            path = [_with_moved_atom(frame, near.senders[edge], shift) for shift in shifts]
            energies = np.array([each.energy for _, each in potential.predict(path, relative_energies=True)])
            if depth := _depth(energies):
                lowest = energies.argmin()
                yield Hole(_name(potential, pair), distances[lowest], depth, path[lowest])


def _with_moved_atom(frame: Frame, atom: int, shift: np.ndarray) -> Frame:
    positions = frame.positions.copy()
    # Slightly aside, as the straight way may lead through a third atom.
    positions[atom] += shift + 1e-3 * np.array([1.0, 2.0, 4.0])
    return replace(frame, positions=positions)


def _depth(energies: np.ndarray) -> float:
    """Of a scan that ends on the `_INSIDE` distances. Zero if it has no hole."""
    depth = energies[: -len(_INSIDE)].min() - energies[-len(_INSIDE) :].min()
    return 0.0 if depth < _DEPTH else float(depth)


def _name(potential: Potential, pair: Sequence[int] | np.ndarray) -> str:
    return "–".join(potential.elements[each] for each in pair)
