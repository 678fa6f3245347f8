"""Two atoms alone, at many distances."""

import math

import numpy as np
import torch

from forcefield.data.batch import Batch, joined_corrections
from forcefield.data.frame import Frame
from forcefield.model.long_range import dispersion
from forcefield.model.potential import Potential

_DIMERS_AT_ONCE = 1200


def scan_dimers(
    potential: Potential, pairs: np.ndarray, distances: np.ndarray, state: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """For the species `pairs` [pairs, 2] at `distances` [pairs, points] in Å, none beyond the cutoff.

    Gives the energy above that of the two atoms at the cutoff in eV, and the force that parts them in eV/Å.
    """
    distances = np.column_stack([distances, np.full(len(pairs), potential.cutoff)])
    dimers, lengths = pairs.repeat(distances.shape[1], axis=0), distances.reshape(-1, 1)
    frozen = potential.frozen()
    parts = np.array_split(np.arange(len(dimers)), math.ceil(len(dimers) / _DIMERS_AT_ONCE))
    found = [frozen.evaluate(_batch(potential, dimers[part], lengths[part], state)) for part in parts]
    energies = np.concatenate([each.energy.numpy() for each in found]).reshape(distances.shape)
    forces = np.concatenate([each.forces[1::2, 0].numpy() for each in found]).reshape(distances.shape)
    return energies[:, :-1] - energies[:, -1:], forces[:, :-1]


def _batch(potential: Potential, dimers: np.ndarray, lengths: np.ndarray, state: int) -> Batch:
    count, atoms = len(dimers), np.arange(dimers.size)
    arrays = {
        "numbers": potential.statistics.numbers[dimers.ravel()],
        "species": dimers.ravel(),
        "frame_of_atom": atoms // 2,
        "receivers": atoms,
        "senders": atoms ^ 1,
        "vectors": np.kron(lengths, [[1.0, 0, 0], [-1.0, 0, 0]]),
        "volumes": np.zeros(count),
        "states": np.full(count, state),
    }
    if not potential.is_local:
        arrays["positions"] = np.kron(lengths, [[0.0, 0, 0], [1.0, 0, 0]])
        arrays["cells"] = np.zeros((count, 3, 3))
        arrays["charges"] = np.full(count, float(potential.statistics.states.known[state].charge))
    tensors, correction = {name: torch.from_numpy(each) for name, each in arrays.items()}, None
    if functional := potential.dispersion:
        frames = (
            Frame(numbers, np.array([[0, 0, 0], [length, 0, 0]]), np.zeros((3, 3)), np.zeros(3, bool))
            for numbers, length in zip(potential.statistics.numbers[dimers], lengths.ravel(), strict=True)
        )
        correction = joined_corrections([dispersion.correction(each, functional) for each in frames])
    return Batch(has_volume=False, owned=None, correction=correction, **tensors)
