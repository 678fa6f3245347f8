"""Choosing a cutoff that suits the data.

The usual 5 Å holds several shells of neighbours in a molecule, but hardly two in a crystal of large atoms.
"""

from collections.abc import Sequence

import numpy as np

from forcefield.data.dataset import Dataset
from forcefield.data.frame import Frame
from forcefield.data.neighbors import find_neighbors
from forcefield.errors import located

_LONGEST = 10.0  # Å
_BOND_LENGTHS = 2.5  # the most that a cutoff is raised to
_SAMPLE_FRAMES, _SAMPLE_ATOMS = 30, 5000


def suitable_cutoff(frames: Dataset[Frame], shortest: float, neighbors: int) -> float:
    """Å: from `shortest` up, but no further than a typical atom has this many `neighbors`."""
    sample, atoms = [], 0
    for number in np.random.default_rng(0).permutation(len(frames))[:_SAMPLE_FRAMES]:
        if atoms < _SAMPLE_ATOMS:
            sample.append(frames[number])
            atoms += len(frames[number].numbers)
    bond = _typical_surroundings(sample, shortest)[0]
    reach = min(_BOND_LENGTHS * bond, _LONGEST)
    if reach <= shortest:
        return shortest
    count = max(_typical_surroundings(sample, reach)[1], neighbors)
    return max(round(reach * (neighbors / count) ** (1 / 3), 1), shortest)


def _typical_surroundings(frames: Sequence[Frame], radius: float) -> tuple[float, float]:
    """The median distance to an atom's nearest neighbour, at most `radius`, and the mean count in it."""
    nearest, edges = [], 0
    for frame in frames:
        with located(frame.origin):
            near = find_neighbors(frame.positions, frame.cell, frame.pbc, radius)
        nearest.append(np.full(len(frame.numbers), radius))
        np.minimum.at(nearest[-1], near.receivers, np.linalg.norm(near.vectors, axis=1))
        edges += len(near.receivers)
    return float(np.median(np.concatenate(nearest))), edges / sum(map(len, nearest))
