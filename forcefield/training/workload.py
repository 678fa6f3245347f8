"""The heavy work of a run, gradients and validation, shared among its ranks.

The leader alone decides and holds the optimiser. Each order that it gives carries the weights, so ranks on
different hardware cannot drift apart.
"""

import enum
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from forcefield.analysis.metrics import Errors
from forcefield.data.selection import Selection
from forcefield.errors import RunError
from forcefield.potential import Evaluator, Potential
from forcefield.training.cores import Cores
from forcefield.training.gpu import check_capture
from forcefield.training.gradients import Gradients
from forcefield.training.loss import TERMS, Batch, Objective
from forcefield.training.preparation import Task
from forcefield.training.replay import Replays
from forcefield.training.settings import TrainingSettings
from forcefield.training.signals import StopRequest
from forcefield.training.team import Team, balanced_share
from forcefield.training.validation import Validator


class Gradient(NamedTuple):
    values: Tensor  # [weights], until the next is asked for
    loss: float
    size: float  # see `Batch.size`


class _Order(enum.IntEnum):
    GRADIENT = 0
    VALIDATE = 1
    FINISH = 2


class Workload:
    """Frames are numbered through `task.train`, then `task.replay`. All ranks must build it together."""

    def __init__(
        self, potential: Potential, task: Task, settings: TrainingSettings, team: Team, cores: Cores
    ) -> None:
        self.stop = StopRequest()
        self.is_stopping = False  # some rank has been asked to
        self.batch_size = min(settings.batch_size or len(task.train), len(task.train) + len(task.replay))
        self._team, self._cores, self._parameters = team, cores, [*potential.parameters()]
        self.weights = torch.nn.utils.parameters_to_vector(self._parameters).detach()
        torch.nn.utils.vector_to_parameters(self.weights, self._parameters)  # makes them views of it
        self._evaluator = Evaluator(potential, frozen=False)
        offsets = np.concatenate([self._evaluator.offsets.numpy(), potential.baseline.state_energies])
        self._objective = Objective(settings, task.sample, offsets, potential.domain)
        parts = [each.map(self._objective.target) for each in (task.train, task.replay) if each]
        self._targets = Selection.join(parts)
        if settings.cuda_graphs:
            check_capture(potential)
        self.replays = Replays(potential.device) if settings.cuda_graphs else None
        # The loss's size, the requests to stop and any bad index travel with the gradient.
        self._gradients = Gradients(potential, self._evaluator, self._objective, self.replays, extras=3)
        self._prefetched: dict[tuple[int, ...], list[Batch]] = {}
        self._validator = Validator(self._evaluator, task.watched, self._objective, team)
        if team.size > 1:
            self._ledger = self._tabulate()
            # The order, the energy's emphasis, two counts of frames and their numbers; then the weights.
            fields = 8 * (4 + 2 * self.batch_size)
            self._message = self.weights.new_zeros(fields + self.weights.nbytes, dtype=torch.uint8)
            self._fields = self._message[:fields].view(torch.float64)
            self._sent_weights = self._message[fields:].view(self.weights.dtype)

    def gradient(self, frames: list[int], upcoming: list[int], energy_emphasis: float) -> Gradient:
        """While a GPU works on `frames`, the host prepares the `upcoming` ones."""
        self._send(_Order.GRADIENT, energy_emphasis, len(frames), len(upcoming), *frames, *upcoming)
        return self._gradient(frames, upcoming, energy_emphasis)

    def validate(self) -> tuple[float, float, Errors]:
        self._send(_Order.VALIDATE)
        return self._validator()

    def dismiss(self) -> None:
        self._send(_Order.FINISH)

    def serve(self) -> None:
        """For every rank but the leader: follow its orders until it dismisses them."""
        with self.stop:
            while True:
                self._team.broadcast(self._message)
                self.weights.copy_(self._sent_weights)
                order, emphasis, *rest = self._fields.tolist()
                count, ahead, *frames = map(int, rest)
                if order == _Order.GRADIENT:
                    self._gradient(frames[:count], frames[count : count + ahead], emphasis)
                elif order == _Order.VALIDATE:
                    self._validator()
                else:
                    return

    def _send(self, *fields: float) -> None:
        if self._team.size > 1:
            self._fields[: len(fields)] = torch.tensor(fields, dtype=torch.float64)
            self._sent_weights.copy_(self.weights)
            self._team.broadcast(self._message)

    def _tabulate(self) -> np.ndarray:
        """[frames, 1 + TERMS]: costs and `Target.counts`, so that no rank need read another's frames."""
        team, ledger = self._team, np.zeros((len(self._targets), 1 + TERMS), np.int32)
        with team.adding_up(torch.from_numpy(ledger)):
            for number in range(team.rank, len(ledger), team.size):
                target = self._targets[number]
                ledger[number] = target.structure.cost, *target.counts
            team.meet()
        team.broadcast(torch.from_numpy(ledger))
        return ledger

    def _batches(self, frames: list[int]) -> Iterable[Batch]:
        """This rank's share."""
        team = self._team
        if team.size == 1:
            targets = [self._targets[number] for number in frames]
            return self._gradients.batches(targets, self._objective.totals(targets))
        rows = self._ledger[frames]
        targets = [self._targets[frames[at]] for at in balanced_share(rows[:, 0], team.rank, team.size)]
        return self._gradients.batches(targets, np.maximum(rows[:, 1:].sum(axis=0), 1))

    def _gradient(self, frames: list[int], upcoming: list[int], emphasis: float) -> Gradient:
        gradients, size = self._gradients, 0.0
        sums = gradients.sums.zero_()
        with self._team.adding_up(sums):
            for batch in self._prefetched.pop(tuple(frames), None) or self._batches(frames):
                gradients.add(batch := batch.emphasising(emphasis))
                size += batch.size
            if upcoming and not sums.is_cpu:
                self._prefetched = {tuple(upcoming): [*self._batches(upcoming)]}
            for place, value in zip(sums[-3:], (size, self.stop.is_made, gradients.bad_index), strict=True):
                place.fill_(value)  # an assignment would wait for a GPU
        loss, size, stops, bad_indices = sums[-4:].tolist()  # the first wait for a GPU
        if bad_indices:
            raise RunError("A kernel met an index out of bounds. To find it, use --resume with device=cpu.")
        self.is_stopping = bool(stops)
        self._cores.adapt()
        return Gradient(sums[:-4], loss, size)
