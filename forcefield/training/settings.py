"""The `training` section of a config."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from forcefield.data.properties import LABELS
from forcefield.errors import InputError
from forcefield.storage.schema import bounded, build

DEFAULT_MINUTES = 10.0
DEFAULT_LEARNING_RATES = {"soap": 0.1, "adamw": 0.02}
_OWN_NETWORK_FACTOR = 0.1  # torch's layers have smaller weights than the built-in network
_FINE_TUNING_SHARE = 0.1  # of those rates


_LossWeights = dataclasses.make_dataclass(
    "_LossWeights",
    [(f"{name}_weight", float, bounded(row.loss_weight, 0, 1e6)) for name, row in LABELS.items()],
    frozen=True,
)


@dataclass(frozen=True)
class TrainingSettings(_LossWeights):  # type: ignore[misc, valid-type]
    """None leaves a value to a rule."""

    minutes: float | None = bounded(None, 0.001, 1e6)
    epochs: int | None = bounded(None, 1, 1e9)
    batch_size: int | None = bounded(None, 1, 1e6)
    seed: int = bounded(0, 0, 2**63 - 1)
    optimizer: Literal["soap", "adamw"] = "soap"
    learning_rate: float | None = bounded(None, 1e-12, 1e12)
    weight_decay: float | None = bounded(None, 0, 1)
    threads: int | None = bounded(None, 1, 1024)
    deterministic: bool = False  # on a GPU; the CPU always is
    cuda_graphs: bool = False
    start_from: str | None = None  # a model file
    tensorboard: bool = False

    @property
    def loss_weights(self) -> dict[str, float]:
        return {name: getattr(self, f"{name}_weight") for name in LABELS}

    @property
    def peak_rate(self) -> float:
        share = _FINE_TUNING_SHARE if self.start_from else 1
        return self.learning_rate or round(share * DEFAULT_LEARNING_RATES[self.optimizer], 9)


def training_settings(value: Any, has_network: bool = False) -> TrainingSettings:
    settings = build(TrainingSettings, value, "training")
    if settings.minutes is not None and settings.epochs is not None:
        raise InputError("training.minutes and training.epochs are two budgets. Keep one.")
    if settings.minutes is None and settings.epochs is None:
        settings = dataclasses.replace(settings, minutes=DEFAULT_MINUTES)
    factor = _OWN_NETWORK_FACTOR if has_network else 1
    return dataclasses.replace(
        settings, learning_rate=settings.learning_rate or round(factor * settings.peak_rate, 9)
    )
