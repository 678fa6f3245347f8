"""Making the energy of every pair of atoms rise all the way in from its shortest training distance."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from forcefield.data.batch import cost_of
from forcefield.model.blocks.priors import BARE_ONSET, CORE_ONSET, switching_slope
from forcefield.model.dimers import scan_dimers
from forcefield.model.networks.equivariant import EquivariantNetwork
from forcefield.model.potential import Potential

# The fractions of the shortest distance at which each dimer is checked. Far inside, the network is flat.
_FRACTIONS = np.array([*np.linspace(1, 0.76, 17), 0.72, 0.68, 0.62, 0.55, 0.45, 0.3])
_DEEP = 0.875  # the fraction inside which the core has to do the work, as it alone acts within molecules
_LEAST_PUSHES = 0.01 + 50 * (_DEEP - _FRACTIONS).clip(min=0)  # eV/Å; the margin is for a pair's surroundings
_SAFETY = 1.5  # on a height, for what lies between the checked distances


@contextmanager
def calibrated_repulsion(potential: Potential) -> Iterator[None]:
    """Within the block, each pair's two steps outweigh the network in its dimer.

    Outside it they are zero, as they are in training.
    """
    network, shortest = potential.network, potential.statistics.shortest_distances
    if not isinstance(network, EquivariantNetwork):
        yield
        return
    core, bare, zeros = np.zeros((3, *shortest.shape))
    pairs = np.argwhere(np.tri(len(shortest)))
    first, second = pairs.T
    lengths = shortest[first, second, None]
    states = range(len(potential.statistics.states))
    pushes = np.min(
        [scan_dimers(potential, pairs, _FRACTIONS * lengths, state)[1] for state in states], axis=0
    )
    for heights, onset, zone in [
        (core, CORE_ONSET, _FRACTIONS < _DEEP),
        (bare, BARE_ONSET, _FRACTIONS >= _DEEP),
    ]:
        needed = (_LEAST_PUSHES - pushes)[:, zone] * lengths / switching_slope(_FRACTIONS[zone], onset)
        heights[first, second] = heights[second, first] = _SAFETY * needed.max(axis=1, initial=0)
    network.set_priors(dataclasses.replace(network.priors, core_heights=core, bare_heights=bare))
    try:
        yield
    finally:
        network.set_priors(dataclasses.replace(network.priors, core_heights=zeros, bare_heights=zeros))


def calibration_cost(potential: Potential) -> int:
    """In the units of `Structure.cost`."""
    dimers = math.comb(len(potential.elements) + 1, 2) * len(_FRACTIONS) * len(potential.statistics.states)
    return dimers * cost_of(atoms=2, edges=2)
