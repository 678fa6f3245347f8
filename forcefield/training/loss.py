"""The loss: mean absolute errors of energies, forces and stress, each per labelled frame or atom.

Masks, frame weights and means are all folded into one factor per label. So the loss of a set of frames is
the sum of the losses of its parts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from forcefield.errors import InputError
from forcefield.graph import Example, Graph, Structure
from forcefield.potential import Prediction
from forcefield.training.settings import TrainingSettings


@dataclass(frozen=True, eq=False)
class Target:
    """One frame. A missing label is zero, and so are its count and its factor."""

    structure: Structure
    energy: float  # eV, above the atoms' offsets
    forces: np.ndarray  # [atoms, 3] eV/Å
    virial: np.ndarray  # [3, 3] eV
    counts: np.ndarray  # [3]: how many energies, force vectors and virials it brings to the loss
    factors: np.ndarray  # [3] on their errors
    sizes: np.ndarray  # [3]: those errors for a prediction of zero, plus the typical force's worth per atom


@dataclass(frozen=True, eq=False)
class Batch:
    """Targets, joined."""

    graph: Graph
    size: float  # the loss for errors of the targets' `sizes`, which no sane model comes near
    energies: Tensor  # [frames] eV
    energy_factors: Tensor  # [frames]
    forces: Tensor  # [atoms, 3] eV/Å
    force_factors: Tensor  # [atoms]
    virials: Tensor  # [frames, 3, 3] eV
    virial_factors: Tensor  # [frames]

    def loss(self, prediction: Prediction) -> Tensor:
        """`prediction` lacks the atoms' offsets."""
        loss = vector_norm(prediction.forces - self.forces, dim=1).dot(self.force_factors)
        loss = loss + (prediction.energies - self.energies).abs().dot(self.energy_factors)
        if prediction.virials is not None and self.virial_factors.any():
            loss = loss + vector_norm(prediction.virials - self.virials, dim=(1, 2)).dot(self.virial_factors)
        return loss


class Objective:
    """Turns examples into batches whose loss has no unit. `offsets` [elements] are the evaluator's, in eV."""

    def __init__(
        self,
        settings: TrainingSettings,
        training: Sequence[Example],
        offsets: np.ndarray,
        force_scale: float,
        dtype: type = np.float32,
    ) -> None:
        self._offsets, self._force_scale, self._dtype = offsets, force_scale, dtype
        weights = np.array([settings.energy_weight, settings.forces_weight, settings.stress_weight])
        usual = np.mean([each.frame.weight for each in training if each.frame.weight])
        self._weights = weights / (force_scale * usual)
        if not any(self.target(each).factors.any() for each in training):
            raise InputError(
                "Every label in the data has a weight of zero. Raise training.energy_weight or its like."
            )

    def target(self, example: Example) -> Target:
        frame, structure = example
        atoms = len(structure.species)
        energy, forces, virial, counts = 0.0, np.zeros((atoms, 3)), np.zeros((3, 3)), np.zeros(3)
        if frame.energy is not None:
            energy, counts[0] = frame.energy - self._offsets[structure.species].sum(), 1
        if frame.forces is not None:
            forces, counts[1] = frame.forces, atoms
        if frame.stress is not None and structure.volume:
            virial, counts[2] = -structure.volume * frame.stress, 1
        # Errors of a frame's energy and virial grow as the root of its size, like a sum of random terms.
        factors = (counts > 0) * frame.weight * self._weights * [atoms**-0.5, 1, atoms**-0.5]
        sizes = np.array([abs(energy), np.linalg.norm(forces, axis=1).sum(), np.linalg.norm(virial)])
        sizes += self._force_scale * atoms
        return Target(structure, energy, forces, virial, counts * (frame.weight > 0), factors, sizes)

    @staticmethod
    def totals(whole: Sequence[Target]) -> np.ndarray:
        """[3]: how many energies, force vectors and virials a set has; at least one of each."""
        return np.maximum(sum(each.counts for each in whole), 1)

    def batch(self, part: Sequence[Target], totals: np.ndarray, energy_emphasis: float = 1.0) -> Batch:
        """The share that `part` has in the loss of a set with these `totals`."""
        factors = np.array([each.factors for each in part]) / totals
        factors[:, 0] *= energy_emphasis
        arrays = (
            [each.energy for each in part],
            factors[:, 0],
            np.concatenate([each.forces for each in part]),
            factors[:, 1].repeat([len(each.forces) for each in part]),
            [each.virial for each in part],
            factors[:, 2],
        )
        graph = Graph.join([each.structure for each in part])
        tensors = (torch.from_numpy(np.array(each, self._dtype)) for each in arrays)
        return Batch(graph, float((factors * [each.sizes for each in part]).sum()), *tensors)
