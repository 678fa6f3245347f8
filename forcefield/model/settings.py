"""The `model` section of a config."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from forcefield.errors import InputError
from forcefield.storage.schema import bounded, build, convert, field_names, section

Preset = Literal["fast", "default", "accurate"]
Backend = Literal["auto", "reference"]


@dataclass(frozen=True)
class Architecture:
    """All that fixes the network's shape, apart from the number of elements."""

    cutoff: float = bounded(5.0, 1, 20)  # Å
    channels: int = bounded(24, 1, 512)
    layers: int = bounded(2, 1, 6)
    max_degree: int = bounded(3, 0, 4)  # of the spherical harmonics on the edges
    message_degree: int = bounded(1, 0, 3)  # of the features passed between layers
    electrostatics: bool = False


@dataclass(frozen=True)
class Recipe:
    """What a preset stands for."""

    shape: dict[str, Any]  # where it differs from the defaults of `Architecture`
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
    architecture: Architecture | None  # None with a network of the user's own
    backend: Backend
    cutoff_is_open: bool  # left to the data, which may raise the architecture's
    stated: frozenset[str] = dataclasses.field(compare=False)  # the architecture's keys that the config fixes
    spelt_out: frozenset[str] = dataclasses.field(
        default=frozenset(), compare=False
    )  # other than by a preset

    def with_cutoff(self, cutoff: float) -> "ModelSettings":
        architecture = self.architecture and dataclasses.replace(self.architecture, cutoff=cutoff)
        return dataclasses.replace(self, architecture=architecture, cutoff_is_open=False)

    def adopting(self, architecture: Architecture | None) -> "ModelSettings":
        """These settings for a network that exists, which they must not contradict."""
        if architecture is None:
            return self
        for key in sorted(self.stated):
            if (own := getattr(self.architecture, key)) != (found := getattr(architecture, key)):
                raise InputError(
                    f"the model has {key} {_shown(found)}, but the config asks for {_shown(own)}. "
                    f"Fine-tuning keeps the network's shape, so leave out model.preset and model.{key}."
                )
        shape = dataclasses.replace(architecture, cutoff=Architecture.cutoff, electrostatics=False)
        preset = next((name for name, each in PRESETS.items() if Architecture(**each.shape) == shape), None)
        return ModelSettings(preset or self.preset, architecture, self.backend, False, self.stated)

    def as_mapping(self) -> dict[str, Any]:
        if self.architecture is None:
            return {}
        cutoff = {"cutoff": None} if self.cutoff_is_open else {}
        return {
            "preset": self.preset,
            **dataclasses.asdict(self.architecture),
            **cutoff,
            "backend": self.backend,
        }


def _shown(value: float) -> str:
    return str(value).lower().removesuffix(".0")


def model_settings(value: Any, has_network: bool = False) -> ModelSettings:
    given = section(value, "model", MODEL_KEYS)
    if has_network:
        for key in given:
            raise InputError(
                f"model.{key} is for the built-in network. Leave it out, or leave out `network`."
            )
        return ModelSettings("default", None, "auto", False, frozenset())
    shaped = set(field_names(Architecture)) - {"cutoff", "electrostatics"} if "preset" in given else set()
    preset = convert(given.pop("preset", "default"), Preset, "model.preset")
    backend = convert(given.pop("backend", "auto"), Backend, "model.backend")
    if given.get("cutoff") is None:
        given.pop("cutoff", None)
    architecture = checked_architecture(PRESETS[preset].shape | given)
    return ModelSettings(
        preset, architecture, backend, "cutoff" not in given, frozenset({*given, *shaped}), frozenset(given)
    )


def checked_architecture(value: Any) -> Architecture:
    architecture = build(Architecture, value, "model")
    if architecture.message_degree > architecture.max_degree:
        raise InputError(
            f"model.message_degree ({architecture.message_degree}) cannot exceed "
            f"model.max_degree ({architecture.max_degree})."
        )
    return architecture
