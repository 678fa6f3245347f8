"""From targets to the gradient of their loss, on the potential's device and without waiting for it."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from forcefield.device import batch_limit, moved, tensors_in
from forcefield.graph import Structure, bounded_batches
from forcefield.neighbors import Neighbors
from forcefield.potential import Evaluator, Potential
from forcefield.training.loss import TERMS, Batch, Objective, Target
from forcefield.training.replay import Replays
from ops.core import bounds

_PART_COST = 100_000  # a larger batch is differentiated in parts, which bounds the memory of a step
_GROWTH = 1.25  # from one padded size to the next
_MOST_SHAPES = 100  # that are captured; any others run launch by launch


class Gradients:
    """`sums` holds the weights' gradient, the loss, and `extras` numbers that are the caller's."""

    def __init__(
        self,
        potential: Potential,
        evaluator: Evaluator,
        objective: Objective,
        replays: Replays | None,
        extras: int,
    ) -> None:
        self._parameters, self._device, self._cutoff = (
            [*potential.parameters()],
            potential.device,
            potential.cutoff,
        )
        self._evaluator, self._objective, self._replays = evaluator, objective, replays
        count = sum(each.numel() for each in self._parameters)
        self.sums = self._parameters[0].new_zeros(count + 1 + extras)
        self._own = self.sums[: count + 1]
        self.bad_index = bounds.new_flag(self._device)  # on a GPU; the CPU raises at once
        self._captured: dict[tuple, tuple[Batch, Callable[[], None]]] = {}

    def batches(self, targets: Sequence[Target], totals: np.ndarray) -> Iterator[Batch]:
        """On the device. `totals` are those of the whole step."""
        for part in bounded_batches(targets, batch_limit(_PART_COST, self._device)):
            batch = self._objective.batch([*part, self._filler(part)] if self._replays else part, totals)
            yield batch if self.sums.is_cpu else moved(batch, self._device)

    def add(self, batch: Batch) -> None:
        if self.sums.is_cpu:
            return self._add(batch)
        with bounds.deferred(self.bad_index):
            return self._replay(batch, self._replays) if self._replays else self._add(batch)

    def _add(self, batch: Batch) -> None:
        loss = batch.loss(self._evaluator.without_offsets(batch.graph))
        parts = (*torch.autograd.grad(loss, self._parameters), loss.detach())
        self._own += torch.cat([each.view(-1) for each in parts])

    def _replay(self, batch: Batch, replays: Replays) -> None:
        tensors: list[Tensor] = [*tensors_in(batch)]
        key = (batch.graph.has_volume, batch.has_virials, *(each.shape for each in tensors))
        if key not in self._captured:
            if len(self._captured) == _MOST_SHAPES:
                return self._add(batch)
            self._captured[key] = batch, replays.of(functools.partial(self._add, batch))
        fixed, replay = self._captured[key]
        for target, source in zip(tensors_in(fixed), tensors, strict=True):
            target.copy_(source)
        return replay()

    def _filler(self, part: Sequence[Target]) -> Target:
        """A frame without weight that brings the atoms and the edges up to one of a few counts."""
        atoms = 1 + _lack(1 + sum(len(each.structure.species) for each in part))
        edges = _lack(sum(len(each.structure.neighbors.senders) for each in part))
        ends = np.arange(edges) * atoms // max(edges, 1)
        near = Neighbors(ends, ends, np.tile([self._cutoff, 0.0, 0.0], (edges, 1)))
        labels = (
            np.zeros(shape) for shape in [(atoms, 3), (atoms, 3), (3, 3), 3, atoms, TERMS, TERMS, TERMS]
        )
        return Target(Structure(np.zeros(atoms, np.int64), near, volume=0.0), 0.0, *labels)


def _lack(count: int) -> int:
    return max(math.ceil(_GROWTH ** math.ceil(math.log(max(count, 32), _GROWTH))) - count, 0)
