"""From targets to the gradient of their loss, on the potential's device and without waiting for it."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from forcefield.data.batch import Graph, bounded_batches
from forcefield.data.frame import Frame
from forcefield.data.neighbors import Neighbors
from forcefield.data.properties import Prediction
from forcefield.model.device import batch_limit, moved, tensors_in
from forcefield.model.fitting.fused_loss import FusedLoss
from forcefield.model.potential import Potential
from forcefield.training.loss import LabelledBatch, Objective, Target
from forcefield.training.runtime.cuda_graphs import CudaGraphs
from ops.core import bounds

_PART_COST = 100_000  # a larger batch is differentiated in parts, which bounds the memory of a step
_GROWTH = 1.25  # from one padded size to the next
_MOST_SHAPES = 100  # that are captured; any others run launch by launch


class Gradients:
    """`sums` holds the weights' gradient, the loss, and `extras` numbers that are the caller's."""

    def __init__(
        self,
        potential: Potential,
        parameters: Sequence[Tensor],
        objective: Objective,
        cuda_graphs: CudaGraphs | None,
        extras: int,
    ) -> None:
        self._parameters, self._device = parameters, potential.device
        self._potential, self._objective, self._cuda_graphs = potential, objective, cuda_graphs
        count = sum(each.numel() for each in self._parameters)
        self.sums = self._parameters[0].new_zeros(count + 1 + extras)
        self._own = self.sums[: count + 1]
        self._fused = FusedLoss(potential, parameters, self._own) if potential.fused_network else None
        self.bad_index = bounds.new_flag(self._device)  # on a GPU; the CPU raises at once
        self._captured: dict[tuple, tuple[LabelledBatch, Callable[[], None]]] = {}

    def batches(self, targets: Sequence[Target], totals: np.ndarray) -> Iterator[LabelledBatch]:
        """On the device. `totals` are those of the whole step."""
        for part in bounded_batches(targets, batch_limit(_PART_COST, self._device)):
            batch = self._objective.batch([*part, self._padding(part)] if self._cuda_graphs else part, totals)
            yield batch if self.sums.is_cpu else moved(batch, self._device)

    def add(self, batch: LabelledBatch) -> None:
        if self.sums.is_cpu:
            return self._add(batch)
        with bounds.deferred(self.bad_index):
            return self._replay(batch, self._cuda_graphs) if self._cuda_graphs else self._add(batch)

    def _add(self, batch: LabelledBatch) -> None:
        if self._fused:
            labelled = batch.labels, batch.factors, batch.component_weights, batch.energy_factor
            self._fused.add(batch.inputs, *labelled)
            return
        loss, reported = batch.losses(self._potential.without_offsets(batch.inputs))
        parts = (*torch.autograd.grad(loss, self._parameters, materialize_grads=True), reported)
        self._own += torch.cat([each.reshape(-1) for each in parts])

    def _replay(self, batch: LabelledBatch, cuda_graphs: CudaGraphs) -> None:
        tensors: list[Tensor] = tensors_in(batch)
        key = (batch.inputs.has_volume, *batch.labels, *(each.shape for each in tensors))
        if key not in self._captured:
            if len(self._captured) == _MOST_SHAPES:
                return self._add(batch)
            self._captured[key] = batch, cuda_graphs.of(functools.partial(self._add, batch))
        fixed, replay = self._captured[key]
        for target, source in zip(tensors_in(fixed), tensors, strict=True):
            target.copy_(source)
        return replay()

    def _padding(self, part: Sequence[Target]) -> Target:
        """A frame without weight that brings the atoms and the edges up to one of a few counts."""
        atoms = 1 + _missing(1 + sum(len(each.graph.species) for each in part))
        edges = _missing(sum(len(each.graph.neighbors.senders) for each in part))
        ends = np.arange(edges) * atoms // max(edges, 1)
        near = Neighbors(ends, ends, np.tile([self._potential.cutoff, 0.0, 0.0], (edges, 1)))
        numbers = np.full(atoms, self._potential.statistics.numbers[0])
        frame = Frame(numbers, np.zeros((atoms, 3)), np.zeros((3, 3)), np.zeros(3, bool))
        nothing = part[0].graph.correction and Prediction(energy=0, forces=frame.positions, stress=frame.cell)
        return self._objective.target(Graph(frame, np.zeros(atoms, np.int64), near, correction=nothing))


def _missing(count: int) -> int:
    return max(math.ceil(_GROWTH ** math.ceil(math.log(max(count, 32), _GROWTH))) - count, 0)
