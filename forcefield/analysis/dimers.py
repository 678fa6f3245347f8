"""Two atoms alone, at many distances."""

import math

import numpy as np
import torch

from forcefield.graph import Graph, Structure
from forcefield.neighbors import Neighbors
from forcefield.potential import Evaluator, Potential

_DIMERS_AT_ONCE = 1200


def scan_dimers(
    potential: Potential, pairs: np.ndarray, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the species `pairs` [pairs, 2] at `distances` [pairs, points] in Å, none beyond the cutoff.

    Gives the energy above that of the free atoms in eV, and the force that drives them apart in eV/Å.
    """
    evaluator, energies, pushes = Evaluator(potential, frozen=True), [], []
    dimers, lengths = pairs.repeat(distances.shape[1], axis=0), distances.reshape(-1, 1)
    for part in np.array_split(np.arange(len(dimers)), math.ceil(len(dimers) / _DIMERS_AT_ONCE)):
        atoms, vectors = np.arange(2 * len(part)), np.kron(lengths[part], [[1.0, 0, 0], [-1.0, 0, 0]])
        graph = Graph.join(
            [Structure(dimers[part].ravel(), Neighbors(atoms, atoms ^ 1, vectors), volume=0.0)]
        )
        with torch.no_grad():
            prediction = evaluator(graph)
        bound = prediction.atom_energies.numpy().reshape(-1, 2) - potential.baseline.references[dimers[part]]
        energies.append(bound.sum(axis=1))
        pushes.append(prediction.forces[1::2, 0].numpy())
    return np.concatenate(energies).reshape(distances.shape), np.concatenate(pushes).reshape(distances.shape)
