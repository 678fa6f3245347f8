"""Train molecular force fields, and predict with them."""

import importlib
from typing import TYPE_CHECKING, Any

from forcefield.errors import UncertaintyError
from forcefield.version import __version__

if TYPE_CHECKING:
    from forcefield import data
    from forcefield.integrations.ase import Calculator
    from forcefield.learning.loop import learn
    from forcefield.modelfile import load
    from forcefield.training import train

__all__ = ["Calculator", "UncertaintyError", "__version__", "data", "learn", "load", "train"]

# Importing torch takes seconds, so each name is fetched when it is first used.
_HOMES = {
    "Calculator": "integrations.ase",
    "learn": "learning.loop",
    "load": "modelfile",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name in ("data", "integrations", "training"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
