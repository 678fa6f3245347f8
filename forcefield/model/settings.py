"""The `model` section of a config."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from forcefield.errors import InputError
from forcefield.schema import bounded, build, convert, field_names, section

Preset = Literal["fast", "default", "accurate"]
Backend = Literal["auto", "reference"]
Device = Literal["auto", "cpu"]


@dataclass(frozen=True)
class Architecture:
    """All that fixes the network's shape, apart from the number of elements."""

    cutoff: float = bounded(5.0, 1, 20)  # Å
    channels: int = bounded(32, 1, 512)
    layers: int = bounded(2, 1, 6)
    max_degree: int = bounded(3, 0, 4)  # of the spherical harmonics on the edges
    message_degree: int = bounded(1, 0, 3)  # of the features passed between layers


PRESETS: dict[Preset, dict[str, int]] = {
    "fast": {"channels": 16, "layers": 1},
    "default": {},
    "accurate": {"channels": 48, "message_degree": 2},
}
PRESET_KEYS = tuple(dict.fromkeys(key for preset in PRESETS.values() for key in preset))
MODEL_KEYS = ("preset", *field_names(Architecture), "backend")


@dataclass(frozen=True)
class ModelSettings:
    preset: Preset
    architecture: Architecture
    backend: Backend

    def as_mapping(self) -> dict[str, Any]:
        return {"preset": self.preset, **dataclasses.asdict(self.architecture), "backend": self.backend}


def model_settings(value: Any) -> ModelSettings:
    given = section(value, "model", MODEL_KEYS)
    preset = convert(given.pop("preset", "default"), Preset, "model.preset")
    backend = convert(given.pop("backend", "auto"), Backend, "model.backend")
    return ModelSettings(preset, checked_architecture(PRESETS[preset] | given), backend)


def checked_architecture(value: Any) -> Architecture:
    architecture = build(Architecture, value, "model")
    if architecture.message_degree > architecture.max_degree:
        raise InputError(
            f"model.message_degree ({architecture.message_degree}) cannot exceed "
            f"model.max_degree ({architecture.max_degree})."
        )
    return architecture
