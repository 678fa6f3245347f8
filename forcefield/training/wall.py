"""Making the energy of every pair of atoms rise all the way in from its shortest training distance."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from forcefield.analysis.dimers import scan_dimers
from forcefield.graph import cost_of
from forcefield.model.repulsion import BARE_ONSET, CORE_ONSET, switching_slope
from forcefield.potential import Potential

# The shares of the shortest distance at which each dimer is checked. Far inside, the network is flat.
_SHARES = np.array([*np.linspace(1, 0.76, 17), 0.72, 0.68, 0.62, 0.55, 0.45, 0.3])
_DEEP = 0.875  # the share inside which the core has to do the work, as it alone acts within molecules
_LEAST_PUSHES = 0.01 + 50 * (_DEEP - _SHARES).clip(min=0)  # eV/Å; the margin is for a pair's surroundings
_SAFETY = 1.5  # on a height, for what lies between the checked distances


@contextmanager
def calibrated_repulsion(potential: Potential) -> Iterator[None]:
    """Within the block, each pair's two steps outweigh the network in its dimer.

    Outside it they are zero, as they are in training.
    """
    repulsion, shortest = potential.repulsion, potential.domain.shortest_distances
    pairs = np.argwhere(np.tri(len(shortest)))
    first, second = pairs.T
    lengths = shortest[first, second, None]
    states = range(len(potential.domain.states))
    pushes = np.min([scan_dimers(potential, pairs, _SHARES * lengths, state)[1] for state in states], axis=0)
    for heights, onset, zone in [
        (repulsion.core_heights, CORE_ONSET, _SHARES < _DEEP),
        (repulsion.bare_heights, BARE_ONSET, _SHARES >= _DEEP),
    ]:
        needed = (_LEAST_PUSHES - pushes)[:, zone] * lengths / switching_slope(_SHARES[zone], onset)
        heights[first, second] = heights[second, first] = _SAFETY * needed.max(axis=1, initial=0)
    try:
        yield
    finally:
        repulsion.core_heights, repulsion.bare_heights = np.zeros_like(shortest), np.zeros_like(shortest)


def calibration_cost(potential: Potential) -> int:
    """In the units of `Structure.cost`."""
    dimers = math.comb(len(potential.elements) + 1, 2) * len(_SHARES) * len(potential.domain.states)
    return dimers * cost_of(atoms=2, edges=2)
