"""Checking settings with pydantic, in any letter case, and putting its findings in plain words."""

import dataclasses
import math
import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, ConfigDict, TypeAdapter, ValidationError, WrapValidator, field_validator

from forcefield.errors import InputError, suggest

STRICT = ConfigDict(strict=True, extra="forbid")
_Class = TypeVar("_Class")
_EXPECTED = {"bool_type": "true or false", "int_type": "a whole number", "string_type": "text"}


def _in_any_spelling(value: Any, validate: Callable[[Any], Any]) -> Any:
    value = value.item() if getattr(value, "shape", None) == () else value  # one of NumPy's numbers
    with suppress(ValidationError):
        return validate(value)
    return validate(value.lower() if isinstance(value, str) else value)


class Settings:
    """The base of a pydantic dataclass that `build` fills."""

    _spelling = field_validator("*", mode="wrap")(_in_any_spelling)


def between(low: float, high: float) -> AfterValidator:
    """For `Annotated`. Both ends are allowed."""

    def check(value: Any) -> Any:
        if type(value) in (int, float) and not (low <= value <= high and abs(value) < 1e300):
            raise ValueError(f"must lie between {low:g} and {high:g}, not {value}.")
        return value

    return AfterValidator(check)


def field_names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def in_lower_case(mapping: Mapping[Any, Any], place: str) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in mapping.items():
        if str(key).lower() in lowered:
            raise InputError(f"'{key}' is given twice in {place}, in different letter case.")
        lowered[str(key).lower()] = value
    return lowered


def section(value: Any, place: str, keys: Collection[str]) -> dict[str, Any]:
    """`value` as a mapping that has no other keys than `keys`. An empty section counts as no keys."""
    if not isinstance(value, Mapping | None):
        raise InputError(f"{place} must hold keys and values, not {reprlib.repr(value)}.")
    given = in_lower_case(value or {}, place)
    for key in (f"{place}.{key}" for key in given if key not in keys):
        raise InputError(f"Unknown key '{key}'. {suggest(key, (f'{place}.{each}' for each in keys))}")
    return given


def build(cls: type[_Class], value: Any, place: str) -> _Class:
    """The `Settings` class `cls` from the mapping `value`. `place` is its dotted name, for messages."""
    given = section(value, place, field_names(cls))
    try:
        return cls(**given)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        faults = [each for each in error.errors() if each["loc"][0] == key]
        raise _explained(faults, given[key], f"{place}.{key}") from None


def convert(value: Any, hint: Any, place: str, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Any:
    """`value` as the type `hint`: a scalar type, a `Literal`, or a union of these and None."""
    checked: Any = Annotated[hint, between(*bounds), WrapValidator(_in_any_spelling)]
    try:
        return TypeAdapter(checked, config=STRICT).validate_python(value)
    except ValidationError as error:
        raise _explained(error.errors(), value, place) from None


def _explained(faults: list[Any], value: Any, place: str) -> InputError:
    """`faults` has one of pydantic's errors for each type that `value` could have had."""
    if faults[0]["type"] == "value_error":
        return InputError(f"{place} {faults[0]['ctx']['error']}")
    kinds = (one.get("ctx", {}).get("expected") or _EXPECTED.get(one["type"], "a number") for one in faults)
    allowed = " or ".join(kinds).replace("'", "").replace(", ", " or ")
    advice = ""
    if isinstance(value, str) and value.replace(".", "", 1).isdigit():
        advice = " Write a number without quotes."
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d*,\d+([eEdD][-+]?\d+)?", value):
        advice = " Write decimals with a point."
    return InputError(f"{place} must be {allowed}, not {reprlib.repr(value)}.{advice}")


def device_name(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", value):
        return value
    choices = "auto, cpu, cuda or a numbered GPU such as cuda:1"
    raise InputError(f"The device must be {choices}, not {value!r:.40}.")
