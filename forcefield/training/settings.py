"""The `training` section of a config."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from forcefield.errors import InputError
from forcefield.schema import bounded, build

DEFAULT_MINUTES = 10.0
DEFAULT_LEARNING_RATES = {"soap": 0.1, "adamw": 0.02}
_FINE_TUNING_SHARE = 0.1  # of those rates


@dataclass(frozen=True)
class TrainingSettings:
    """None leaves a value to a rule."""

    minutes: float | None = bounded(None, 0.001, 1e6)
    epochs: int | None = bounded(None, 1, 1e9)
    batch_size: int | None = bounded(None, 1, 1e6)
    seed: int = bounded(0, 0, 2**63 - 1)
    optimizer: Literal["soap", "adamw"] = "soap"
    learning_rate: float | None = bounded(None, 1e-12, 1e12)
    weight_decay: float | None = bounded(None, 0, 1)
    energy_weight: float = bounded(1.0, 0, 1e6)
    forces_weight: float = bounded(1.0, 0, 1e6)
    stress_weight: float = bounded(0.05, 0, 1e6)
    dipole_weight: float = bounded(0.0, 0, 1e6)
    charges_weight: float = bounded(0.0, 0, 1e6)
    threads: int | None = bounded(None, 1, 1024)
    deterministic: bool = False  # on a GPU; the CPU always is
    cuda_graphs: bool = False
    start_from: str | None = None  # a model file
    tensorboard: bool = False

    @property
    def peak_rate(self) -> float:
        share = _FINE_TUNING_SHARE if self.start_from else 1
        return self.learning_rate or round(share * DEFAULT_LEARNING_RATES[self.optimizer], 9)


def training_settings(value: Any) -> TrainingSettings:
    settings = build(TrainingSettings, value, "training")
    if settings.minutes is not None and settings.epochs is not None:
        raise InputError("training.minutes and training.epochs are two budgets. Keep one.")
    if settings.minutes is None and settings.epochs is None:
        settings = dataclasses.replace(settings, minutes=DEFAULT_MINUTES)
    return dataclasses.replace(settings, learning_rate=settings.peak_rate)
