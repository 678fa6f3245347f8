"""Two atoms alone, at many distances."""

import math

import numpy as np
import torch

from forcefield.graph import Graph
from forcefield.potential import Evaluator, Potential

_DIMERS_AT_ONCE = 1200


def scan_dimers(
    potential: Potential, pairs: np.ndarray, distances: np.ndarray, state: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """For the species `pairs` [pairs, 2] at `distances` [pairs, points] in Å, none beyond the cutoff.

    Gives the energy above that of the free atoms in eV, and the force that drives them apart in eV/Å.
    """
    evaluator, energies, pushes = Evaluator(potential, frozen=True), [], []
    dimers, lengths = pairs.repeat(distances.shape[1], axis=0), distances.reshape(-1, 1)
    baseline, charge = potential.baseline, potential.domain.states.known[state].charge
    for part in np.array_split(np.arange(len(dimers)), math.ceil(len(dimers) / _DIMERS_AT_ONCE)):
        with torch.no_grad():
            prediction = evaluator(_graph(dimers[part], lengths[part], state, charge))
        free = baseline.references[dimers[part]].sum(axis=1) + baseline.state_energies[state]
        energies.append(prediction.energies.numpy() - free)
        pushes.append(prediction.forces[1::2, 0].numpy())
    return np.concatenate(energies).reshape(distances.shape), np.concatenate(pushes).reshape(distances.shape)


def _graph(dimers: np.ndarray, lengths: np.ndarray, state: int, charge: float) -> Graph:
    count, atoms = len(dimers), np.arange(dimers.size)
    arrays = {
        "species": dimers.ravel(),
        "frame_of_atom": atoms // 2,
        "receivers": atoms,
        "senders": atoms ^ 1,
        "vectors": np.kron(lengths, [[1.0, 0, 0], [-1.0, 0, 0]]),
        "volumes": np.zeros(count),
        "states": np.full(count, state),
        "positions": np.kron(lengths, [[0.0, 0, 0], [1.0, 0, 0]]),
        "cells": np.zeros((count, 3, 3)),
        "charges": np.full(count, float(charge)),
    }
    return Graph(has_volume=False, **{name: torch.from_numpy(each) for name, each in arrays.items()})
