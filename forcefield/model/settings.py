"""The `model` section of a config."""

import re
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic

from forcefield.errors import InputError
from forcefield.storage.schema import STRICT, Settings, between, build, convert, field_names, section

Preset = Literal["fast", "default", "accurate"]
Backend = Literal["auto", "reference"]

MOST_DESCRIPTORS = 24  # per element, through which elements share their weights


@pydantic.dataclasses.dataclass(frozen=True, config=STRICT)
class Architecture(Settings):
    """All that fixes the network's shape, apart from the number of elements."""

    cutoff: Annotated[float, between(1, 20)] = 5.0  # Å
    channels: Annotated[int, between(1, 512)] = 24
    layers: Annotated[int, between(1, 6)] = 2
    max_degree: Annotated[int, between(0, 4)] = 3  # of the spherical harmonics on the edges
    message_degree: Annotated[int, between(0, 3)] = 1  # of the features passed between layers
    electrostatics: bool = False
    priors: Literal["auto", "none"] = "auto"
    version: Annotated[int, between(1, 2)] = (
        2  # the model format that brought this design; no key of a config
    )


class Recipe(NamedTuple):
    shape: dict[str, Any]  # where it differs from the defaults of `Architecture`
    neighbors: int  # per atom, up to which the cutoff grows to suit the data


PRESETS: dict[Preset, Recipe] = {
    "fast": Recipe({"channels": 16, "layers": 1}, neighbors=22),
    "default": Recipe({}, neighbors=36),
    "accurate": Recipe({"channels": 40, "layers": 3, "message_degree": 2}, neighbors=55),
}
MODEL_KEYS = ("preset", *field_names(Architecture)[:-1], "dispersion", "backend")
_MAY_BE_NULL = ("cutoff", "dispersion")  # which leaves them to a rule
_NOT_OF_PRESETS = {"cutoff": Architecture().cutoff, "electrostatics": False, "priors": "auto", "version": 2}


@dataclass(frozen=True)
class ModelSettings:
    preset: Preset = "default"
    architecture: Architecture | None = None  # None with any network but the built-in one
    backend: Backend = "auto"
    cutoff_is_open: bool = False  # left to the data, which may raise the architecture's
    dispersion: str | None = None
    given: frozenset[str] = field(default=frozenset(), compare=False)  # the keys that the config has

    @property
    def is_without_priors(self) -> bool:
        return self.architecture is not None and self.architecture.priors == "none"

    def asked(self, by_preset: bool = True) -> dict[str, Any]:
        """That part of the architecture which the config fixes, key by key or `by_preset`."""
        shape = asdict(self.architecture) if self.architecture else {}
        implied = shape.keys() - _NOT_OF_PRESETS if by_preset and "preset" in self.given else set()
        return {key: value for key, value in shape.items() if key in self.given | implied}

    def settled(self, architecture: Architecture, **changes: Any) -> Self:
        return replace(self, architecture=replace(architecture, **changes), cutoff_is_open=False)

    def adopting(self, architecture: Architecture) -> Self:
        """These settings for a network that exists, which they must not contradict."""
        for key, own in sorted(self.asked().items()):
            if own != (found := getattr(architecture, key)):
                found, own = (str(each).lower().removesuffix(".0") for each in (found, own))
                raise InputError(
                    f"the model has {key} {found}, but the config asks for {own}. "
                    f"Fine-tuning keeps the network's shape, so leave out model.preset and model.{key}."
                )
        shape = asdict(architecture) | _NOT_OF_PRESETS
        fitting = (name for name, each in PRESETS.items() if asdict(Architecture(**each.shape)) == shape)
        return replace(self.settled(architecture), preset=next(fitting, self.preset))

    def for_nequix(self) -> Self:
        """These settings for a pretrained network or its descendant, of whose shape they can say nothing."""
        for key in sorted(self.given - {"dispersion", "backend"}):
            raise InputError(f"fine-tuning keeps the pretrained network's shape, so leave out model.{key}.")
        return replace(self, architecture=None, cutoff_is_open=False)

    def inheriting(self, dispersion: str | None) -> Self:
        """With that of a model that exists, unless the config has its own word on it."""
        return self if "dispersion" in self.given else replace(self, dispersion=dispersion)

    def as_mapping(self) -> dict[str, Any]:
        dispersion = {"dispersion": self.dispersion or "none"}
        if self.architecture is None:
            return dispersion | ({"backend": self.backend} if self.backend != "auto" else {})
        shape = asdict(self.architecture) | ({"cutoff": None} if self.cutoff_is_open else {})
        del shape["version"]
        return {"preset": self.preset, **shape, **dispersion, "backend": self.backend}


def model_settings(value: Any, has_network: bool = False) -> ModelSettings:
    given = section(value, "model", MODEL_KEYS)
    given = {key: value for key, value in given.items() if value is not None or key not in _MAY_BE_NULL}
    keys, dispersion = frozenset(given), functional_name(given.pop("dispersion", None), "model.dispersion")
    for key in given if has_network else ():
        raise InputError(f"model.{key} is for the built-in network. Leave it out, or leave out `network`.")
    if has_network:
        return ModelSettings(dispersion=dispersion, given=keys)
    preset = convert(given.pop("preset", "default"), Preset, "model.preset")
    backend = convert(given.pop("backend", "auto"), Backend, "model.backend")
    architecture = checked_architecture(PRESETS[preset].shape | given)
    return ModelSettings(preset, architecture, backend, "cutoff" not in keys, dispersion, keys)


def functional_name(value: Any, place: str) -> str | None:
    """As it is stored. Only the dispersion's library knows which names exist."""
    if value is not None and not (isinstance(value, str) and re.fullmatch(r"[\w()*+/. -]{1,40}", value)):
        raise InputError(f"{place} must name a functional, such as pbe, not {value!r:.50}.")
    return None if value is None or value.lower() == "none" else value.lower()


def checked_architecture(value: Any) -> Architecture:
    architecture = build(Architecture, value, "model")
    passed, highest = architecture.message_degree, architecture.max_degree
    if passed > highest:
        raise InputError(f"model.message_degree ({passed}) cannot exceed model.max_degree ({highest}).")
    return architecture
