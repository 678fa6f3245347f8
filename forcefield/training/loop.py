"""The training loop: steps, validation after each epoch, and the best weights so far."""

import logging
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from forcefield.analysis.metrics import measure_errors
from forcefield.errors import RunError
from forcefield.graph import Example, bounded_batches
from forcefield.potential import Evaluator, Potential
from forcefield.training.cores import Cores
from forcefield.training.folder import RunFolder
from forcefield.training.loss import Batch, Objective
from forcefield.training.optimizer import Optimizer
from forcefield.training.schedule import Schedule, energy_emphasis
from forcefield.training.settings import TrainingSettings
from forcefield.training.validation import Validator
from forcefield.training.wall import calibration_cost

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 10
_BAR = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


@dataclass(frozen=True)
class Task:
    train: Sequence[Example]
    reported: Mapping[str, Sequence[Example]]  # the closing table's sets, "train" and "validation" among them


class Trainer:
    def __init__(
        self,
        potential: Potential,
        task: Task,
        settings: TrainingSettings,
        cores: Cores,
        rng: np.random.Generator,
        started: float,
    ) -> None:
        self.steps = self.epochs = self.best_epoch = 0
        self.seconds = 0.0  # spent in epochs
        self._potential, self._task, self._rng, self._started = potential, task, rng, started
        self._cores = cores
        self._parameters = [*potential.parameters()]
        self._weights = torch.nn.utils.parameters_to_vector(self._parameters).detach()
        torch.nn.utils.vector_to_parameters(self._weights, self._parameters)  # makes them views of it
        self._evaluator = Evaluator(potential, frozen=False)
        offsets = self._evaluator.offsets.numpy()
        self._objective = Objective(settings, task.train, offsets, potential.domain.force_scale)
        self._targets = [self._objective.target(each) for each in task.train]
        self._batch_size = settings.batch_size or len(task.train)
        self._schedule = Schedule(settings, math.ceil(len(task.train) / self._batch_size), started)
        self._validator = Validator(self._evaluator, task.reported["validation"], self._objective)
        shapes = [each.shape for each in potential.parameters()]
        self._optimizer = Optimizer(settings, self._weights, shapes, potential.network.architecture.channels)
        self._best_loss, self._best_weights = math.inf, self._weights.clone()

    def fit(self, folder: RunFolder, save: Callable[[], None]) -> None:
        """Train, and leave the potential at its best weights.

        `save` is called at the best weights so far: now and then, and if the run is cut short.
        """
        elements, cutoff = ", ".join(self._potential.elements), self._potential.cutoff
        logger.info(
            "Training on %d frames of %s with a cutoff of %g Å, in batches of %d on %d core(s).",
            *(len(self._targets), elements, cutoff, self._batch_size, self._cores.most_running),
        )
        try:
            self._run_epochs(folder, save)
        except (RunError, KeyboardInterrupt):
            if self.best_epoch:
                self._save_best(save)
                logger.warning(
                    "The best model so far, from epoch %d, is in %s", self.best_epoch, folder.model
                )
            raise
        if not self.best_epoch:
            raise RunError("The validation loss was never finite. Lower training.learning_rate.")
        self._weights.copy_(self._best_weights)

    def _run_epochs(self, folder: RunFolder, save: Callable[[], None]) -> None:
        self._reserve_closing_time()
        began, saved_epoch = time.monotonic(), 0
        next_save = began + _SECONDS_BETWEEN_SAVES
        interval = 0.5 if sys.stderr.isatty() else 10.0  # a log file keeps every redraw
        with tqdm(total=1.0, bar_format=_BAR, mininterval=interval, miniters=0, smoothing=0) as bar:
            while self._schedule.progress(self.steps) < 1:
                if self.best_epoch != saved_epoch and (now := time.monotonic()) > next_save:
                    self._save_best(save)
                    saved_epoch = self.best_epoch
                    next_save = now + max(_SECONDS_BETWEEN_SAVES, 50 * (time.monotonic() - now))
                self._finish_epoch(self._epoch(bar), folder, bar)
            bar.update(1 - bar.n)
        self.seconds = time.monotonic() - began

    def _save_best(self, save: Callable[[], None]) -> None:
        current = self._weights.clone()
        self._weights.copy_(self._best_weights)
        save()
        self._weights.copy_(current)

    def _epoch(self, bar: tqdm) -> float | None:
        """One pass over the training frames, or as much as the budget allows. Returns the mean loss."""
        train, size = self._targets, self._batch_size
        order, losses = self._rng.permutation(len(train)), []
        for start in range(0, len(order), size):
            progress = self._schedule.progress(self.steps)
            if progress >= 1:
                break
            targets = [train[number] for number in order[start : start + size]]
            totals = self._objective.totals(targets)
            loss, gradient = self._gradient(self._objective.batch(targets, totals, energy_emphasis(progress)))
            if self._optimizer.step(loss, gradient, self._schedule.rate(self.steps, progress)):
                losses.append(loss)
            self.steps += 1
            self._cores.adapt()
            bar.update(max(progress - bar.n, 0))
        self.epochs += 1
        return float(np.mean(losses)) if losses else None

    def _gradient(self, batch: Batch) -> tuple[float, torch.Tensor]:
        loss = batch.loss(self._evaluator.without_offsets(batch.graph))
        return loss.item(), torch.cat([each.view(-1) for each in torch.autograd.grad(loss, self._parameters)])

    def _finish_epoch(self, train_loss: float | None, folder: RunFolder, bar: tqdm) -> None:
        loss, errors = self._validator()
        if loss < self._best_loss:
            self._best_loss, self.best_epoch = loss, self.epochs
            self._best_weights.copy_(self._weights)
        rmse = {name: errors.get(name, {}).get("rmse") for name in ("energy_per_atom", "forces", "stress")}
        folder.log_epoch(
            {
                "epoch": self.epochs,
                "steps": self.steps,
                "seconds": time.monotonic() - self._started,
                "train_loss": train_loss,
                "validation_loss": loss,
                **{f"validation_{name}_rmse": value for name, value in rmse.items()},
            }
        )
        shown = [f"{value:.3g} {errors[name]['unit']}" for name, value in rmse.items() if value is not None]
        bar.set_postfix_str(f"epoch {self.epochs}, validation RMSE {', '.join(shown)}", refresh=False)

    def _reserve_closing_time(self) -> None:
        """Time a typical batch, to leave room for the last validation and the closing table."""
        sample = next(bounded_batches(self._task.train))
        durations = []
        for _ in range(3):  # the first may compile
            began = time.monotonic()
            measure_errors(self._potential.predict_prepared(sample))
            durations.append(time.monotonic() - began)
        seconds_per_cost = min(durations) / sum(each.structure.cost for each in sample)
        reported = self._task.reported
        passes = [reported["validation"], reported["train"], *reported.values()]
        cost = sum(each.structure.cost for examples in passes for each in examples)
        cost += calibration_cost(self._potential)
        self._schedule.closing_seconds = 1.0 + seconds_per_cost * cost
