"""Importing what only an extra installs."""

import importlib
from types import ModuleType

from forcefield.errors import InputError


class MissingExtra(InputError, ImportError):
    """Its message is one line that says what to install."""


def require(module: str, install: str) -> ModuleType:
    """`install` is a command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise MissingExtra(f"This needs {error.name}, which is not installed: {install}") from None
