"""The loss: mean absolute errors of energies, forces and stress, each per labelled frame or atom.

Masks, frame weights and means are all folded into one factor per label. So the loss of a batch is the
sum of the losses of its parts, however it is divided among processes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from forcefield.errors import InputError
from forcefield.graph import Graph
from forcefield.potential import Prediction
from forcefield.training.settings import TrainingSettings
from forcefield.training.targets import Target


@dataclass(frozen=True, eq=False)
class Batch:
    """Targets, joined. A missing label is zero, and so is its factor."""

    graph: Graph
    energies: Tensor  # [frames] eV
    energy_factors: Tensor  # [frames]
    forces: Tensor  # [atoms, 3] eV/Å
    force_factors: Tensor  # [atoms]
    virials: Tensor  # [frames, 3, 3] eV
    virial_factors: Tensor  # [frames]

    def loss(self, prediction: Prediction) -> Tensor:
        """`prediction` is the network's alone."""
        loss = vector_norm(self.forces - prediction.forces, dim=1) @ self.force_factors
        loss = loss + (self.energies - prediction.energies).abs() @ self.energy_factors
        if prediction.virials is not None and self.virial_factors.any():
            loss = loss + vector_norm(self.virials - prediction.virials, dim=(1, 2)) @ self.virial_factors
        return loss

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in (vars(self.graph) | vars(self)).items() if name != "graph"}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Batch":
        graph = Graph(**{field.name: tensors[field.name] for field in fields(Graph)})
        return cls(graph, **{field.name: tensors[field.name] for field in fields(cls)[1:]})


class Objective:
    """Turns targets into batches whose loss has no unit."""

    def __init__(
        self, settings: TrainingSettings, training: Sequence[Target], elements: int, force_scale: float
    ) -> None:
        self._elements = elements
        weights = np.array([settings.energy_weight, settings.forces_weight, settings.stress_weight])
        self._weights = weights / (force_scale * np.mean([each.weight for each in training if each.weight]))
        if not (weights * sum(each.counts for each in training)).any():
            raise InputError(
                "Every label in the data has a weight of zero. Raise training.energy_weight or its like."
            )

    @staticmethod
    def totals(whole: Sequence[Target]) -> np.ndarray:
        """[3]: how many energies, force vectors and virials a batch has; at least one of each."""
        return np.maximum(sum(each.counts for each in whole), 1)

    def batch(self, part: Sequence[Target], totals: np.ndarray, energy_emphasis: float = 1.0) -> Batch:
        """The share that `part` has in the loss of a batch with these `totals`."""
        factors = np.array([(each.counts > 0) * each.weight for each in part]) * (self._weights / totals)
        sizes = np.array([len(each.forces) for each in part])
        # Errors of a frame's energy and virial grow as the root of its size, like a sum of random terms.
        roots = np.sqrt(sizes)
        arrays = {
            "energies": np.array([each.energy for each in part]),
            "energy_factors": factors[:, 0] * energy_emphasis / roots,
            "forces": np.concatenate([each.forces for each in part]),
            "force_factors": factors[:, 1].repeat(sizes),
            "virials": np.array([each.virial for each in part]),
            "virial_factors": factors[:, 2] / roots,
        }
        graph = Graph.join([each.structure for each in part], self._elements)
        return Batch(graph, **{name: torch.from_numpy(array) for name, array in arrays.items()})
