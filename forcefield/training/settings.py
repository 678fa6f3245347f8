"""The `training` section of a config."""

from dataclasses import make_dataclass, replace
from typing import Annotated, Any, Literal

import pydantic

from forcefield.data.properties import LABELS
from forcefield.errors import InputError
from forcefield.storage.schema import STRICT, Settings, between, build

DEFAULT_MINUTES = 10.0
DEFAULT_LEARNING_RATES = {"soap": 0.1, "adamw": 0.02}
_OWN_NETWORK_FACTOR = 0.1  # torch's layers have smaller weights than the built-in network
_FINE_TUNING_FACTOR = 0.1

_Weight = Annotated[float, between(0, 1e6)]
_WEIGHTS = [(f"{name}_weight", _Weight, row.loss_weight) for name, row in LABELS.items()]
_LossWeights: Any = make_dataclass("_LossWeights", _WEIGHTS, bases=(Settings,), frozen=True)


@pydantic.dataclasses.dataclass(frozen=True, config=STRICT)
class TrainingSettings(_LossWeights):
    """It also has a `NAME_weight` for each label. None leaves a value to a rule."""

    minutes: Annotated[float | None, between(0.001, 1e6)] = None
    epochs: Annotated[int | None, between(1, 1e9)] = None
    batch_size: Annotated[int | None, between(1, 1e6)] = None
    seed: Annotated[int, between(0, 2**63 - 1)] = 0
    optimizer: Literal["soap", "adamw"] = "soap"
    learning_rate: Annotated[float | None, between(1e-12, 1e12)] = None
    weight_decay: Annotated[float | None, between(0, 1)] = None
    threads: Annotated[int | None, between(1, 1024)] = None
    deterministic: bool = False  # on a GPU; the CPU always is
    cuda_graphs: bool = False
    start_from: str | None = None  # a model file, or `config.IN_MEMORY`
    tensorboard: bool = False

    @property
    def loss_weights(self) -> dict[str, float]:
        return {name: getattr(self, f"{name}_weight") for name in LABELS}

    @property
    def trained_labels(self) -> list[str]:
        return [name for name, weight in self.loss_weights.items() if weight]

    @property
    def peak_rate(self) -> float:
        factor = _FINE_TUNING_FACTOR if self.start_from else 1
        return self.learning_rate or round(factor * DEFAULT_LEARNING_RATES[self.optimizer], 9)


def training_settings(value: Any, has_network: bool = False) -> TrainingSettings:
    settings = build(TrainingSettings, value, "training")
    if settings.minutes and settings.epochs:
        raise InputError("training.minutes and training.epochs are two budgets. Keep one.")
    minutes = None if settings.epochs else settings.minutes or DEFAULT_MINUTES
    rate = round((_OWN_NETWORK_FACTOR if has_network else 1) * settings.peak_rate, 9)
    return replace(settings, minutes=minutes, learning_rate=settings.learning_rate or rate)
