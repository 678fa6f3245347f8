"""How far a run has come through its budget, and the learning rate and loss that follow from that."""

import time

from forcefield.training.settings import TrainingSettings

_WARM_UP_STEPS = 100
_LONGEST_WARM_UP = 0.1  # of the budget


def energy_emphasis(progress: float) -> float:
    """The share of its weight that the energy loss has.

    While steps are large they shake all energies up and down together, and chasing that only adds noise.
    """
    return 0.07 + 0.93 * progress**4


class Schedule:
    """`started` is when the whole command began, by `time.monotonic`."""

    def __init__(self, settings: TrainingSettings, steps_per_epoch: int, started: float) -> None:
        self.closing_seconds = 0.0  # kept free at the end of a budget in minutes
        self._peak_rate = settings.peak_rate
        self._total_steps = (settings.epochs or 0) * steps_per_epoch
        self._deadline = started + 60 * (settings.minutes or 0)
        self._first_step_ended: float | None = None

    def progress(self, steps: int) -> float:
        """From 0 to 1 after `steps` steps. The first step, which compiles kernels, is always taken."""
        if self._total_steps:
            return steps / self._total_steps
        if steps == 0:
            return 0.0
        now = time.monotonic()
        if self._first_step_ended is None:
            self._first_step_ended = now
        span = self._deadline - self.closing_seconds - self._first_step_ended
        return min((now - self._first_step_ended) / span, 1.0) if span > 0 else 1.0

    def rate(self, steps: int, progress: float) -> float:
        """A linear rise, then a linear fall to zero."""
        warmth = max((steps + 1) / _WARM_UP_STEPS, progress / _LONGEST_WARM_UP)
        return self._peak_rate * min(warmth, 1.0) * (1 - progress)
