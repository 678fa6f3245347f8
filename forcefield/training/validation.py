"""The loss and the errors on the validation frames, from one pass of the network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from forcefield.analysis.metrics import Errors, ErrorSums
from forcefield.data.batch import Graph, bounded_batches, split
from forcefield.model.potential import Potential
from forcefield.training.loss import Objective, Target
from forcefield.training.runtime.ranks import ProcessGroup


class Validator:
    """Each rank takes its part of the `graphs`."""

    def __init__(
        self, potential: Potential, graphs: Sequence[Graph], objective: Objective, ranks: ProcessGroup
    ) -> None:
        self._potential, self._ranks = potential, ranks
        targets = [*map(objective.target, graphs)]
        totals = objective.totals(targets)
        own = [targets[at] for at in ranks.partition(np.array([each.cost for each in graphs]))]
        parts = bounded_batches(own)
        self._batches = [([*map(_without_offset, part)], objective.batch(part, totals)) for part in parts]

    @torch.no_grad()
    @np.errstate(invalid="ignore", over="ignore")  # the trainer deals with a model that has diverged
    def __call__(self) -> tuple[float, float, Errors]:
        """The loss, its `LabelledBatch.size` and the errors. Those of rank 0 are the sums over all ranks."""
        errors = ErrorSums()
        sums = np.zeros(2 + len(errors.sums))
        self._potential.eval()
        with self._ranks.reducing(torch.from_numpy(sums)):
            for graphs, labelled in self._batches:
                prediction = self._potential.without_offsets(labelled.inputs)
                sums[:2] += float(labelled.losses(prediction)[1]), labelled.size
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
    return replace(target.graph, frame=replace(frame, energy=energy))
