"""The heavy work of a run, gradients and validation, divided among its ranks.

Rank 0 alone decides and holds the optimiser. Each order that it gives carries the weights, so ranks on
different hardware cannot drift apart.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from forcefield.analysis.metrics import Errors
from forcefield.data.dataset import Dataset
from forcefield.errors import InputError, RunError
from forcefield.training.gradients import Gradients
from forcefield.training.loss import LabelledBatch, Objective
from forcefield.training.runtime.cuda_graphs import CudaGraphs
from forcefield.training.runtime.gpu import check_capture
from forcefield.training.runtime.ranks import ProcessGroup
from forcefield.training.runtime.signals import StopRequest
from forcefield.training.runtime.threads import ThreadLimiter
from forcefield.training.setup import Setup
from forcefield.training.validation import Validator

_GRADIENT, _VALIDATE, _FINISH = range(3)  # the orders


class Gradient(NamedTuple):
    values: Tensor  # [weights], until the next is asked for
    loss: float
    size: float  # see `LabelledBatch.size`


class TrainStep:
    """Frames are numbered through `splits.train`, then `splits.replay`. All ranks must build it together."""

    def __init__(self, setup: Setup, ranks: ProcessGroup, limiter: ThreadLimiter) -> None:
        potential, splits, settings = setup.checkpoint.potential, setup.splits, setup.config.training
        self._ranks, self._limiter, self.stop = ranks, limiter, StopRequest()
        self.is_stopping = False  # some rank has been asked to
        self._progress, self._seed = setup.checkpoint.progress, settings.seed
        self._may_be_random = potential.own_network is not None  # with dropout, say
        own = len(splits.train)
        self.batch_size = min(settings.batch_size or own, own + len(splits.replay))
        parameters = [each for each in potential.train().parameters() if each.requires_grad and each.numel()]
        if not parameters:
            raise InputError("The network has no weights to train.")
        self.shapes = [each.shape for each in parameters]
        self.weights = torch.nn.utils.parameters_to_vector(parameters).detach()
        torch.nn.utils.vector_to_parameters(self.weights, parameters)  # makes them views of it
        self._objective = Objective(potential, settings.loss_weights, splits.sample)
        parts = [each.map(self._objective.target) for each in (splits.train, splits.replay) if each]
        self._targets = Dataset.join(parts)
        if settings.cuda_graphs:
            check_capture(potential, setup.config.model.backend)
        self.cuda_graphs = CudaGraphs(potential.device) if settings.cuda_graphs else None
        # The loss's size, the requests to stop and any bad index travel with the gradient.
        self._gradients = Gradients(potential, parameters, self._objective, self.cuda_graphs, extras=3)
        self._values, self._totals = self._gradients.sums.split([len(self.weights), 4])
        self._extras = self._totals[1:].unbind()
        self._prefetched: dict[tuple[int, ...], list[LabelledBatch]] = {}
        self._validator = Validator(potential, splits.validation_subset, self._objective, ranks)
        if ranks.size > 1:
            self._counts = self._gather_counts()
            # The order, the energy's factor, the step, two counts of frames and their numbers; the weights.
            fields = 8 * (5 + 2 * self.batch_size)
            self._message = self.weights.new_zeros(fields + self.weights.nbytes, dtype=torch.uint8)
            self._fields = self._message[:fields].view(torch.float64)
            self._sent_weights = self._message[fields:].view(self.weights.dtype)

    def gradient(self, frames: list[int], upcoming: list[int], energy_factor: float) -> Gradient:
        """While a GPU works on `frames`, the host prepares the `upcoming` ones."""
        step = self._progress.steps
        self._send(_GRADIENT, energy_factor, step, len(frames), len(upcoming), *frames, *upcoming)
        return self._gradient(frames, upcoming, energy_factor, step)

    def validate(self) -> tuple[float, float, Errors]:
        self._send(_VALIDATE)
        return self._validator()

    def finish(self) -> None:
        self._send(_FINISH)

    def serve(self) -> None:
        """For every rank but rank 0: follow its orders until it has finished."""
        with self.stop:
            while True:
                self._ranks.broadcast(self._message)
                self.weights.copy_(self._sent_weights)
                order, factor, *rest = self._fields.tolist()
                step, count, ahead, *frames = map(int, rest)
                if order == _GRADIENT:
                    self._gradient(frames[:count], frames[count : count + ahead], factor, step)
                elif order == _VALIDATE:
                    self._validator()
                else:
                    return

    def _send(self, *fields: float) -> None:
        if self._ranks.size > 1:
            self._fields[: len(fields)] = torch.tensor(fields, dtype=torch.float64)
            self._sent_weights.copy_(self.weights)
            self._ranks.broadcast(self._message)

    def _gather_counts(self) -> np.ndarray:
        """[frames, 1 + terms]: costs and `Target.counts`, so that no rank need read another's frames."""
        ranks, counts = self._ranks, np.zeros((len(self._targets), 1 + len(self._objective.terms)), np.int32)
        with ranks.reducing(torch.from_numpy(counts)):
            for number in range(ranks.rank, len(counts), ranks.size):
                target = self._targets[number]
                counts[number] = target.cost, *target.counts
            ranks.barrier()
        ranks.broadcast(torch.from_numpy(counts))
        return counts

    def _batches(self, frames: list[int]) -> Iterable[LabelledBatch]:
        """This rank's partition of `frames`."""
        if self._ranks.size == 1:
            targets = [self._targets[number] for number in frames]
            return self._gradients.batches(targets, self._objective.totals(targets))
        rows = self._counts[frames]
        targets = [self._targets[frames[at]] for at in self._ranks.partition(rows[:, 0])]
        return self._gradients.batches(targets, np.maximum(rows[:, 1:].sum(axis=0), 1))

    def _gradient(self, frames: list[int], upcoming: list[int], factor: float, step: int) -> Gradient:
        if self._may_be_random:
            seed = int(np.random.default_rng([self._seed, step, self._ranks.rank]).integers(2**63))
            (torch.cuda if self.weights.is_cuda else torch.default_generator).manual_seed(seed)
        gradients, size = self._gradients, 0.0
        sums = gradients.sums.zero_()
        with self._ranks.reducing(sums):
            for batch in self._prefetched.pop(tuple(frames), None) or self._batches(frames):
                gradients.add(batch := batch.with_energy_factor(factor))
                size += batch.size
            if upcoming and not sums.is_cpu:
                self._prefetched = {tuple(upcoming): [*self._batches(upcoming)]}
            for place, value in zip(
                self._extras, (size, self.stop.is_made, gradients.bad_index), strict=True
            ):
                place.fill_(value)  # an assignment would wait for a GPU
        loss, size, stops, bad_indices = self._totals.tolist()  # the first wait for a GPU
        if bad_indices:
            raise RunError("A kernel met an index out of bounds. To find it, use --resume with device=cpu.")
        self.is_stopping = bool(stops)
        self._limiter.adapt()
        return Gradient(self._values, loss, size)
