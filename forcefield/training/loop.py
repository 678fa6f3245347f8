"""The training loop: steps, validation after each epoch, and the best weights so far."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from forcefield.analysis.metrics import measure_errors
from forcefield.data.selection import Selection
from forcefield.errors import RunError
from forcefield.graph import Example, bounded_batches
from forcefield.potential import Evaluator, Potential
from forcefield.training.cores import Cores
from forcefield.training.folder import RunFolder
from forcefield.training.loss import Objective, Target
from forcefield.training.optimizer import Optimizer
from forcefield.training.schedule import Schedule, energy_emphasis
from forcefield.training.settings import TrainingSettings
from forcefield.training.validation import Validator
from forcefield.training.wall import calibration_cost

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 10
_PART_COST = 100_000  # a larger batch is differentiated in parts, which bounds the memory of a step
_STEPS_PER_ROUND = 5000  # a longer epoch is validated several times
_READING_COST = 300  # of a frame and its neighbours
_BAR = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


@dataclass(frozen=True)
class Task:
    train: Selection[Example]
    sample: Sequence[Example]  # of `train`, and enough to fit the energies per element
    watched: Sequence[Example]  # of the validation frames, to choose the best epoch by
    reported: Mapping[str, Selection[Example]]  # the closing table's sets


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
        self._objective = Objective(settings, task.sample, offsets, potential.domain.force_scale)
        self._targets = task.train.map(self._objective.target)
        self._batch_size = settings.batch_size or len(task.train)
        self._schedule = Schedule(settings, math.ceil(len(task.train) / self._batch_size), started)
        self._validator = Validator(self._evaluator, task.watched, self._objective)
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
        began, saved_loss, rounds = time.monotonic(), math.inf, self._rounds()
        next_save = began + _SECONDS_BETWEEN_SAVES
        interval = 0.5 if sys.stderr.isatty() else 10.0  # a log file keeps every redraw
        with tqdm(total=1.0, bar_format=_BAR, mininterval=interval, miniters=0, smoothing=0) as bar:
            while self._schedule.progress(self.steps) < 1:
                if self._best_loss < saved_loss and (now := time.monotonic()) > next_save:
                    self._save_best(save)
                    saved_loss = self._best_loss
                    next_save = now + max(_SECONDS_BETWEEN_SAVES, 50 * (time.monotonic() - now))
                self._validate(self._train_on(next(rounds), bar), folder, bar)
            bar.update(1 - bar.n)
        self.seconds = time.monotonic() - began

    def _save_best(self, save: Callable[[], None]) -> None:
        current = self._weights.clone()
        self._weights.copy_(self._best_weights)
        save()
        self._weights.copy_(current)

    def _rounds(self) -> Iterator[np.ndarray]:
        """The frames between one validation and the next: each epoch whole, or in parts if it is long."""
        length = _STEPS_PER_ROUND * self._batch_size
        while True:
            self.epochs += 1
            order = self._rng.permutation(len(self._targets))
            yield from np.split(order, range(length, len(order), length))

    def _train_on(self, order: np.ndarray, bar: tqdm) -> float | None:
        """A pass over these frames, or as much as the budget allows. Returns the mean loss."""
        train, size, total_loss, taken = self._targets, self._batch_size, 0.0, 0
        for start in range(0, len(order), size):
            progress = self._schedule.progress(self.steps)
            if progress >= 1:
                break
            targets = [train[number] for number in order[start : start + size]]
            loss, gradient = self._gradient(targets, energy_emphasis(progress))
            if self._optimizer.step(loss, gradient, self._schedule.rate(self.steps, progress)):
                total_loss, taken = total_loss + loss, taken + 1
            self.steps += 1
            self._cores.adapt()
            bar.update(max(progress - bar.n, 0))
        return total_loss / taken if taken else None

    def _gradient(self, targets: Sequence[Target], emphasis: float) -> tuple[float, torch.Tensor]:
        totals, loss, gradient = self._objective.totals(targets), 0.0, None
        for part in bounded_batches(targets, _PART_COST):
            batch = self._objective.batch(part, totals, emphasis)
            share = batch.loss(self._evaluator.without_offsets(batch.graph))
            flat = torch.cat([each.view(-1) for each in torch.autograd.grad(share, self._parameters)])
            loss, gradient = loss + share.item(), flat if gradient is None else gradient + flat
        assert gradient is not None
        return loss, gradient

    def _validate(self, train_loss: float | None, folder: RunFolder, bar: tqdm) -> None:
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
        sample = next(bounded_batches(self._task.sample))
        durations = []
        for _ in range(3):  # the first may compile
            began = time.monotonic()
            measure_errors(self._potential.predict_prepared(sample))
            durations.append(time.monotonic() - began)
        seconds_per_cost = min(durations) / sum(each.structure.cost for each in sample)
        cost = sum(each.structure.cost for each in [*self._task.watched, *self._task.sample])
        cost += sum(map(_total_cost, self._task.reported.values()))
        cost += calibration_cost(self._potential)
        self._schedule.closing_seconds = 1.0 + seconds_per_cost * cost


def _total_cost(examples: Selection[Example]) -> int:
    """Estimated from a few, and with an allowance for reading them if they are on disk."""
    few = examples.take(np.linspace(0, len(examples) - 1, min(len(examples), 100)).astype(int))
    return round(
        len(examples) * np.mean([each.structure.cost + _READING_COST * few.is_on_disk for each in few])
    )
