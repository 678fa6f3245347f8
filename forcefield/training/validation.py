"""The loss and the errors on the validation frames, from one pass of the network."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch

from forcefield.analysis.metrics import Errors, ErrorSums
from forcefield.data.batch import Graph, bounded_batches, split
from forcefield.model.potential import Potential
from forcefield.training.loss import Objective, Target
from forcefield.training.runtime.ranks import ProcessGroup, balanced_partition


class Validator:
    """Each rank takes its part of the `graphs`."""

    def __init__(
        self, potential: Potential, graphs: Sequence[Graph], objective: Objective, process_group: ProcessGroup
    ) -> None:
        self._potential, self._process_group = potential, process_group
        targets = [*map(objective.target, graphs)]
        totals, costs = objective.totals(targets), np.array([each.cost for each in graphs])
        own = [targets[at] for at in balanced_partition(costs, process_group.rank, process_group.size)]
        self._batches = [
            ([*map(_without_offset, part)], objective.batch(part, totals)) for part in bounded_batches(own)
        ]

    @torch.no_grad()
    @np.errstate(invalid="ignore", over="ignore")  # the trainer deals with a model that has diverged
    def __call__(self) -> tuple[float, float, Errors]:
        """The loss, its `LabelledBatch.size` and the errors. Those of rank 0 are the sums over all ranks."""
        errors = ErrorSums()
        sums = np.zeros(2 + len(errors.sums))
        self._potential.eval()
        with self._process_group.adding_up(torch.from_numpy(sums)):
            for graphs, labelled in self._batches:
                prediction = self._potential.without_offsets(labelled.batch)
                sums[:2] += float(labelled.loss(prediction)), labelled.size
                for frame, result in split(prediction, graphs):
                    errors.add(frame, result)
            sums[2:] = errors.sums
        self._potential.train()
        errors.sums[:] = sums[2:]
        return float(sums[0]), float(sums[1]), errors.errors()


def _without_offset(target: Target) -> Graph:
    """As the predictions lack it."""
    frame = target.graph.frame
    energy = None if frame.energy is None else target.labels["energy"].item()
    return dataclasses.replace(target.graph, frame=dataclasses.replace(frame, energy=energy))
