"""Making the energy of every pair of atoms rise all the way in from its shortest training distance."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from forcefield.graph import Graph, Structure
from forcefield.model.repulsion import BARE_ONSET, CORE_ONSET, switching
from forcefield.neighbors import Neighbors
from forcefield.potential import Potential

# The shares of the shortest distance at which each dimer is checked. Far inside, the network is flat.
_SHARES = np.array([*np.linspace(1, 0.76, 17), 0.72, 0.68, 0.62, 0.55, 0.45, 0.3])
_DEEP = 0.875  # the share inside which the core has to do the work, as it alone acts within molecules
_LEAST_PUSHES = 0.01 + 50 * (_DEEP - _SHARES).clip(min=0)  # eV/Å; the margin is for a pair's surroundings
_SAFETY = 1.5  # on a height, for what lies between the checked distances


@contextmanager
def calibrated_repulsion(potential: Potential) -> Iterator[None]:
    """Within the block, each pair's two steps outweigh the network in its dimer.

    Outside it they are zero, which is what the targets of training assume.
    """
    repulsion, shortest = potential.repulsion, potential.domain.shortest_distances
    core_heights, bare_heights = np.zeros_like(shortest), np.zeros_like(shortest)
    for pair in np.argwhere(np.tri(len(shortest))):
        distances = _SHARES * shortest[*pair]
        shortfalls = _LEAST_PUSHES - _pushes(potential, pair, distances)
        for heights, onset, zone in [
            (core_heights, CORE_ONSET, _SHARES < _DEEP),
            (bare_heights, BARE_ONSET, _SHARES >= _DEEP),
        ]:
            push_per_height = -switching(torch.from_numpy(distances), onset * shortest[*pair])[1].numpy()
            heights[pair, pair[::-1]] = _SAFETY * (shortfalls[zone] / push_per_height[zone]).max(initial=0)
    repulsion.core_heights, repulsion.bare_heights = core_heights, bare_heights
    try:
        yield
    finally:
        repulsion.core_heights, repulsion.bare_heights = np.zeros_like(shortest), np.zeros_like(shortest)


def calibration_cost(potential: Potential) -> int:
    """In the units of `Structure.cost`."""
    return math.comb(len(potential.elements) + 1, 2) * len(_SHARES) * _dimer(np.zeros(2), 1.0).cost


def _dimer(species: np.ndarray, distance: float) -> Structure:
    """The second atom lies along +x from the first."""
    vectors = np.array([[distance, 0, 0], [-distance, 0, 0]])
    return Structure(species, Neighbors(np.array([0, 1]), np.array([1, 0]), vectors), volume=0.0)


@torch.no_grad()
def _pushes(potential: Potential, species: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The force (eV/Å) that drives two atoms of `species` apart at each of `distances`."""
    dimers = [_dimer(species, distance) for distance in distances]
    return potential(Graph.join(dimers, len(potential.elements))).forces[1::2, 0].numpy()
