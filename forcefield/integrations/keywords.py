"""Misspelt keyword arguments."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from forcefield.errors import InputError, suggest


def refuse_unknown(names: Iterable[str], function: Callable[..., Any]) -> None:
    """`names` are what the last parameter of `function`, its `**unknown`, has caught."""
    for name in names:
        known = [*inspect.signature(function).parameters][:-1]
        raise InputError(f"Unknown argument '{name}'. {suggest(name, known)}")
