"""How far a run has come through its budget, and the learning rate and loss that follow from that."""

from forcefield.training.runtime.checkpoint import Progress
from forcefield.training.settings import TrainingSettings
from ops.kernels.compiling import clock

_WARM_UP_STEPS = 100
_LONGEST_WARM_UP = 0.1  # of the budget


def energy_factor(fraction: float) -> float:
    """The factor on the energy's weight, once that `fraction` of the budget is spent.

    While steps are large they shake all energies up and down together, and chasing that only adds noise.
    """
    return 0.07 + 0.93 * fraction**4


class Schedule:
    """Follows `progress`. `started` is when this command began, by the `clock` that leaves out compiling."""

    def __init__(
        self, settings: TrainingSettings, steps_per_epoch: int, started: float, progress: Progress
    ) -> None:
        self.closing_seconds = 0.0  # kept free at the end of a budget in minutes
        self._peak_rate, self._progress = settings.peak_rate, progress
        self._total_steps = (settings.epochs or 0) * steps_per_epoch
        self._origin = started - progress.seconds  # as if the run had never stopped
        self._deadline = self._origin + 60 * (settings.minutes or 0)
        self._first_steps, self._first_fraction = progress.steps, progress.fraction
        self._first_step_ended: float | None = None

    def update(self) -> None:
        """Bring the seconds and the fraction of the budget up to date.

        With a budget in minutes the fraction waits for this command's first step, which plans the kernels.
        """
        progress, now = self._progress, clock()
        progress.seconds = now - self._origin
        if self._total_steps:
            progress.fraction = min(progress.steps / self._total_steps, 1.0)
        elif progress.steps > self._first_steps:
            if self._first_step_ended is None:
                self._first_step_ended = now
            span = self._deadline - self.closing_seconds - self._first_step_ended
            left = max(1 - (now - self._first_step_ended) / span, 0.0) if span > 0 else 0.0
            progress.fraction = 1 - (1 - self._first_fraction) * left

    def rate(self) -> float:
        """A linear rise, then a linear fall to zero."""
        at = self._progress
        by_steps = (at.steps - at.warm_steps + 1) / _WARM_UP_STEPS
        warmth = max(by_steps, (at.fraction - at.warm_fraction) / _LONGEST_WARM_UP)
        return self._peak_rate * at.rate_factor * min(warmth, 1.0) * (1 - at.fraction)
