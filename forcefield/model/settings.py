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
    channels: int = bounded(24, 1, 512)
    layers: int = bounded(2, 1, 6)
    max_degree: int = bounded(3, 0, 4)  # of the spherical harmonics on the edges
    message_degree: int = bounded(1, 0, 3)  # of the features passed between layers


@dataclass(frozen=True)
class Recipe:
    """What a preset stands for."""

    shape: dict[str, int]  # where it differs from the defaults of `Architecture`
    neighbors: int  # per atom, up to which the cutoff grows to suit the data


PRESETS: dict[Preset, Recipe] = {
    "fast": Recipe({"channels": 16, "layers": 1}, neighbors=22),
    "default": Recipe({}, neighbors=36),
    "accurate": Recipe({"channels": 40, "layers": 3, "message_degree": 2}, neighbors=55),
}
PRESET_KEYS = (*dict.fromkeys(key for recipe in PRESETS.values() for key in recipe.shape), "cutoff")
MODEL_KEYS = ("preset", *field_names(Architecture), "backend")


@dataclass(frozen=True)
class ModelSettings:
    preset: Preset
    architecture: Architecture
    backend: Backend
    cutoff_is_open: bool  # left to the data, which may raise the architecture's

    def with_cutoff(self, cutoff: float) -> "ModelSettings":
        return ModelSettings(
            self.preset, dataclasses.replace(self.architecture, cutoff=cutoff), self.backend, False
        )

    def as_mapping(self) -> dict[str, Any]:
        cutoff = {"cutoff": None} if self.cutoff_is_open else {}
        return {
            "preset": self.preset,
            **dataclasses.asdict(self.architecture),
            **cutoff,
            "backend": self.backend,
        }


def model_settings(value: Any) -> ModelSettings:
    given = section(value, "model", MODEL_KEYS)
    preset = convert(given.pop("preset", "default"), Preset, "model.preset")
    backend = convert(given.pop("backend", "auto"), Backend, "model.backend")
    if given.get("cutoff") is None:
        given.pop("cutoff", None)
    architecture = checked_architecture(PRESETS[preset].shape | given)
    return ModelSettings(preset, architecture, backend, cutoff_is_open="cutoff" not in given)


def checked_architecture(value: Any) -> Architecture:
    architecture = build(Architecture, value, "model")
    if architecture.message_degree > architecture.max_degree:
        raise InputError(
            f"model.message_degree ({architecture.message_degree}) cannot exceed "
            f"model.max_degree ({architecture.max_degree})."
        )
    return architecture
