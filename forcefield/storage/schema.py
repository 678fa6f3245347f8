"""Filling a dataclass of settings from a mapping, strictly."""

import dataclasses
import math
import re
import reprlib
import types
import typing
from collections.abc import Collection, Mapping
from typing import Any, Literal, TypeVar

from forcefield.errors import InputError, suggest

Settings = TypeVar("Settings")

_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def bounded(default: Any, low: float, high: float) -> Any:
    """A numeric field that must lie between `low` and `high`, inclusive."""
    return dataclasses.field(default=default, metadata={"bounds": (low, high)})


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
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(f"{place} must hold keys and values, not {reprlib.repr(value)}.")
    value = in_lower_case(value, place)
    for key in value:
        if key not in keys:
            choices = [f"{place}.{choice}" for choice in keys]
            raise InputError(f"Unknown key '{place}.{key}'. {suggest(f'{place}.{key}', choices)}")
    return dict(value)


def build(cls: type[Settings], value: Any, place: str) -> Settings:
    """The dataclass `cls` from the mapping `value`. `place` is its dotted name, for messages."""
    given = section(value, place, field_names(cls))
    hints = typing.get_type_hints(cls)
    for field in dataclasses.fields(typing.cast(Any, cls)):
        if field.name in given:
            bounds = field.metadata.get("bounds", (-math.inf, math.inf))
            given[field.name] = convert(given[field.name], hints[field.name], f"{place}.{field.name}", bounds)
    return cls(**given)


def convert(value: Any, hint: Any, place: str, bounds: tuple[float, float] = (-math.inf, math.inf)) -> Any:
    """`value` as the type `hint`: a scalar type, a `Literal`, or a union of these and None."""
    if hasattr(value, "item") and getattr(value, "shape", None) == ():  # one of NumPy's numbers
        value = value.item()
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    allowed: list[str] = []
    for kind in typing.get_args(hint) if is_union else (hint,):
        if kind is types.NoneType:
            if value is None:
                return None
        elif typing.get_origin(kind) is Literal:
            for choice in typing.get_args(kind):
                if isinstance(value, str) and value.lower() == choice:
                    return choice
            allowed += typing.get_args(kind)
        elif type(value) is kind or (kind is float and type(value) is int):
            if kind in (int, float) and not (bounds[0] <= value <= bounds[1] and abs(value) < 1e300):
                raise InputError(f"{place} must lie between {bounds[0]:g} and {bounds[1]:g}, not {value}.")
            return kind(value)
        else:
            allowed.append(_KIND_NAMES[kind])
    quoted = isinstance(value, str) and value.replace(".", "", 1).isdigit()
    advice = " Write a number without quotes." if quoted else ""
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d*,\d+([eEdD][-+]?\d+)?", value):
        advice = " Write decimals with a point."
    raise InputError(f"{place} must be {' or '.join(allowed)}, not {reprlib.repr(value)}.{advice}")


def device_name(value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", value)):
        raise InputError(
            f"The device must be auto, cpu, cuda or a numbered GPU such as cuda:1, not {value!r:.40}."
        )
    return value
