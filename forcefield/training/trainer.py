"""The training loop: steps, validation after each epoch, the best weights so far, and a way back to them."""

import functools
import logging
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from forcefield.errors import InputError, RunError
from forcefield.training.optim.optimizer import Optimizer
from forcefield.training.optim.schedule import Schedule, energy_factor
from forcefield.training.runtime.checkpoint import NO_LOSS
from forcefield.training.runtime.log import Log
from forcefield.training.setup import Setup
from forcefield.training.step import TrainStep
from ops.kernels.compiling import clock

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 5.0
_SAVING_FRACTION = 0.01  # of the time; slow saves are spaced out to keep to it
_STEPS_PER_ROUND = 5000  # a longer epoch is validated several times
_EXPLOSION = 5.0  # times a loss's `LabelledBatch.size`
_BAD_STEPS_BEFORE_ROLLBACK = 6
_MOST_ROLLBACKS = 3
_RATE_CUT = 3.0  # at each rollback
_SKIPS_ANNOUNCED = 3
_BAR = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_progress_bar = functools.partial(tqdm, total=1.0, bar_format=_BAR, miniters=0, smoothing=0, leave=None)


class Trainer:
    """Runs on rank 0. At each save, the checkpoint is all there is to know of the run."""

    def __init__(self, setup: Setup, train_step: TrainStep, started: float) -> None:
        settings, splits, checkpoint = setup.config.training, setup.splits, setup.checkpoint
        self._train_step, self._weights = train_step, train_step.weights
        self._checkpoint, self._progress = checkpoint, checkpoint.progress
        self._seed, self._counts = settings.seed, (len(splits.train), len(splits.replay))
        self._order = self._epoch_order()
        self._epoch_length = len(splits.train) + min(self._counts)
        steps_per_epoch = math.ceil(self._epoch_length / train_step.batch_size)
        self.schedule = Schedule(settings, steps_per_epoch, started, self._progress)

        width = architecture.channels if (architecture := checkpoint.potential.architecture) else None
        self._new_optimizer = functools.partial(
            Optimizer, settings, self._weights, train_step.shapes, width, train_step.cuda_graphs
        )
        self._optimizer, self._best_weights = self._new_optimizer(), self._weights.clone()
        self._tensors = {"best_weights": self._best_weights, **self._optimizer.state()}
        if checkpoint.trainer:
            _overwrite(self._tensors, {name: torch.tensor(each) for name, each in checkpoint.trainer.items()})

    def fit(self, log: Log, save: Callable[[], None]) -> None:
        """Train until the budget is spent. `save` is called first, last, and every few seconds between."""
        train_step, progress = self._train_step, self._progress
        with train_step.stop:
            if progress.best_loss is None:
                loss, size, _ = train_step.validate()
                progress.first_loss = loss if math.isfinite(loss) else None
                progress.best_loss = bar if (bar := loss + _EXPLOSION * size) < NO_LOSS else NO_LOSS
            try:
                self._run(log, save)
            except RunError:
                self._save_if_finite(save)
                raise
            self._save_if_finite(save)
            train_step.finish()
            if not self._is_done():
                logger.warning("The run is saved at step %d. Continue it with --resume.", progress.steps)
        if not self._is_done():  # the signal went to another rank, or its handler has returned
            raise RunError("The run was asked to stop.")
        if not progress.best_epoch:
            raise RunError("The validation loss exploded in every epoch. Lower training.learning_rate.")
        if progress.skips > _SKIPS_ANNOUNCED:
            logger.warning("%d of %d steps were skipped.", progress.skips, progress.steps)

    @contextmanager
    def at_best_weights(self) -> Iterator[None]:
        latest = self._weights.clone()
        self._weights.copy_(self._best_weights)
        try:
            yield
        finally:
            self._weights.copy_(latest)

    def _run(self, log: Log, save: Callable[[], None]) -> None:
        train_step, progress, next_save = self._train_step, self._progress, -math.inf
        self.schedule.update()
        interval = 0.5 if sys.stderr.isatty() else 10.0  # a log file keeps every redraw
        with _progress_bar(initial=progress.fraction, mininterval=interval) as bar:
            while not (self._is_done() or train_step.is_stopping or train_step.stop.is_made):
                if (now := clock()) > next_save and self._save_if_finite(save):
                    next_save = now + max(_SECONDS_BETWEEN_SAVES, (clock() - now) / _SAVING_FRACTION)
                if self._is_round_over():
                    bar.set_postfix_str(self._validate(log), refresh=False)
                else:
                    self._step()
                self.schedule.update()
                bar.update(max(progress.fraction - bar.n, 0))

    def _is_done(self) -> bool:
        return self._progress.fraction >= 1 and not self._progress.round_steps

    def _is_round_over(self) -> bool:
        at = self._progress
        ends = at.fraction >= 1 or at.position >= self._epoch_length or at.round_steps >= _STEPS_PER_ROUND
        return ends and at.round_steps > 0

    def _save_if_finite(self, save: Callable[[], None]) -> bool:
        """Otherwise the last checkpoint stays, and a rollback follows within a few steps."""
        self._checkpoint.trainer = arrays = {name: each.cpu().numpy() for name, each in self._tensors.items()}
        is_finite = all(np.isfinite(each).all() for each in (self._weights.cpu().numpy(), *arrays.values()))
        if is_finite:
            save()
        return is_finite

    def _epoch_order(self) -> np.ndarray:
        """Every training frame, and up to as many of those for replay."""
        rng, (own, old) = np.random.default_rng([self._seed, self._progress.epoch]), self._counts
        replayed = own + rng.choice(old, min(own, old), replace=False)
        return rng.permutation(np.concatenate([np.arange(own), replayed]))

    def _step(self) -> None:
        at = self._progress
        if not at.epoch or at.position >= self._epoch_length:
            at.epoch, at.position = at.epoch + 1, 0
            self._order = self._epoch_order()
        count = self._train_step.batch_size
        ahead = self._order[at.position : at.position + 2 * count].tolist()
        frames, upcoming = ahead[:count], ahead[count:]
        gradient, loss, size = self._train_step.gradient(frames, upcoming, energy_factor(at.fraction))
        is_taken = math.isfinite(loss) and self._optimizer.step(gradient, self.schedule.rate())
        at.steps, at.round_steps, at.position = at.steps + 1, at.round_steps + 1, at.position + len(frames)
        if is_taken:
            at.round_loss += loss
        else:
            at.skips, at.round_skips = at.skips + 1, at.round_skips + 1
            if at.skips <= _SKIPS_ANNOUNCED:
                logger.warning("Step %d is skipped, as its loss or its gradient is not finite.", at.steps)
        # A hard frame is one to learn from. Only a model that errs so on frame after frame has diverged.
        at.skips_in_a_row = 0 if is_taken and loss <= _EXPLOSION * size else at.skips_in_a_row + 1
        if at.skips_in_a_row >= _BAD_STEPS_BEFORE_ROLLBACK:
            self._roll_back()

    def _roll_back(self) -> None:
        at = self._progress
        self._weights.copy_(self._best_weights)
        _overwrite(self._optimizer.state(), self._new_optimizer().state())
        at.skips_in_a_row, at.rollbacks = 0, at.rollbacks + 1
        at.warm_up_again()
        if at.rollbacks > _MOST_ROLLBACKS:
            at.rollbacks = 0
            kept = f"The model is that of epoch {at.best_epoch}" if at.best_epoch else "No epoch gave a model"
            raise RunError(
                f"Training has diverged {_MOST_ROLLBACKS + 1} times in a row. {kept}. Look for extreme "
                "labels, and continue with --resume and a lower training.learning_rate."
            )
        at.rate_factor /= _RATE_CUT
        origin = f"epoch {at.best_epoch}" if at.best_epoch else "the start"
        message = "Training has diverged at step %d. It returns to the weights of %s, at %.2g of the rate."
        logger.warning(message, at.steps, origin, at.rate_factor)

    def _validate(self, log: Log) -> str:
        """Returns a few words on the result."""
        at, (loss, _, errors) = self._progress, self._train_step.validate()
        assert at.best_loss is not None
        has_moved = not at.rollbacks or at.steps - at.warm_steps > at.skips_in_a_row  # since a rollback
        if loss < at.best_loss and has_moved:
            at.best_loss, at.best_epoch, at.rollbacks = loss, at.epoch, 0
            self._best_weights.copy_(self._weights)
        rmse = {name: errors.get(name, {}).get("rmse") for name in ("energy_per_atom", "forces", "stress")}
        taken = at.round_steps - at.round_skips
        row: dict[str, float | None] = {"epoch": at.epoch, "steps": at.steps, "seconds": at.seconds}
        row |= {"train_loss": at.round_loss / taken if taken else None, "validation_loss": loss}
        log.add(row | {f"validation_{name}_rmse": value for name, value in rmse.items()})
        at.round_steps, at.round_skips, at.round_loss = 0, 0, 0.0
        shown = [f"{value:.3g} {errors[name]['unit']}" for name, value in rmse.items() if value is not None]
        return f"epoch {at.epoch}, validation RMSE {', '.join(shown)}"


def _overwrite(views: dict[str, Tensor], values: dict[str, Tensor]) -> None:
    if views.keys() != values.keys() or any(views[name].shape != values[name].shape for name in views):
        raise InputError("The optimiser's arrays in the run state do not fit its model.")
    for name, view in views.items():
        view.copy_(values[name])
