"""The heavy work of a run, gradients and validation, shared among its ranks.

The leader alone decides and holds the optimiser. Each order that it gives carries the weights, so ranks on
different hardware cannot drift apart.
"""

import enum
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from forcefield.analysis.metrics import Errors
from forcefield.data.selection import Selection
from forcefield.graph import bounded_batches
from forcefield.potential import Evaluator, Potential
from forcefield.training.cores import Cores
from forcefield.training.loss import TERMS, Objective
from forcefield.training.preparation import Task
from forcefield.training.settings import TrainingSettings
from forcefield.training.signals import StopRequest
from forcefield.training.team import Team, balanced_share
from forcefield.training.validation import Validator

_PART_COST = 100_000  # a larger batch is differentiated in parts, which bounds the memory of a step


class Gradient(NamedTuple):
    values: Tensor  # [weights]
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
        self._validator = Validator(self._evaluator, task.watched, self._objective, team)
        if team.size > 1:
            self._ledger = self._tabulate()
            # The order, the energy's emphasis, a count of frames and their numbers; then the weights.
            fields = 8 * (3 + self.batch_size)
            self._message = torch.zeros(fields + self.weights.nbytes, dtype=torch.uint8)
            self._fields = self._message[:fields].view(torch.float64).numpy()
            self._sent_weights = self._message[fields:].view(self.weights.dtype)

    def gradient(self, frames: np.ndarray, energy_emphasis: float) -> Gradient:
        self._send(_Order.GRADIENT, energy_emphasis, len(frames), *frames.tolist())
        return self._gradient(frames, energy_emphasis)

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
                order, emphasis, count = self._fields[:3].tolist()
                if order == _Order.GRADIENT:
                    self._gradient(self._fields[3 : 3 + int(count)].astype(np.int64), emphasis)
                elif order == _Order.VALIDATE:
                    self._validator()
                else:
                    return

    def _send(self, *fields: float) -> None:
        if self._team.size > 1:
            self._fields[: len(fields)] = fields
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

    def _gradient(self, frames: np.ndarray, emphasis: float) -> Gradient:
        team = self._team
        if team.size == 1:
            targets = [self._targets[number] for number in frames.tolist()]
            totals = self._objective.totals(targets)
        else:
            rows = self._ledger[frames]
            targets = [self._targets[frames[at]] for at in balanced_share(rows[:, 0], team.rank, team.size)]
            totals = np.maximum(rows[:, 1:].sum(axis=0), 1)
        # The gradient, the loss, its size and the requests to stop travel together.
        sums = self.weights.new_zeros(len(self.weights) + 3)
        values, scalars = sums[:-3], sums.numpy()[-3:]
        with team.adding_up(sums):
            for part in bounded_batches(targets, _PART_COST):
                batch = self._objective.batch(part, totals, emphasis)
                share = batch.loss(self._evaluator.without_offsets(batch.graph))
                values += torch.cat([each.view(-1) for each in torch.autograd.grad(share, self._parameters)])
                scalars[:2] += share.item(), batch.size
            scalars[2] = self.stop.is_made
        self.is_stopping = bool(scalars[2])
        self._cores.adapt()
        return Gradient(values, float(scalars[0]), float(scalars[1]))
