"""The failures that a user is told about in plain words, with no traceback."""

import difflib
import importlib
import inspect
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from ase import Atoms


class InputError(ValueError):
    """A file, structure or setting is wrong. The message names the place and the remedy."""


class FrameError(InputError):
    """One frame cannot be used, but those around it may be."""

    def __init__(self, reason: str, origin: str | None = None, atom: int | None = None) -> None:
        place = origin if atom is None else f"{origin}, atom {atom}"
        super().__init__(f"{place}: {reason}" if origin else reason)
        self.reason, self.atom = reason, atom


class Mismatch(InputError):
    """A sound file does not go with what it is opened with."""


class MissingExtra(InputError, ImportError):
    """Its message is one line that says what to install."""


class RunError(RuntimeError):
    """A run on acceptable input could not finish."""


class TrainingError(RunError):
    """A run has finished with a model that is worse than none. Its `outcome` names the files that it kept."""

    def __init__(self, message: str, outcome: Any) -> None:
        super().__init__(message, outcome)  # both, so that it can cross between processes
        self.outcome = outcome

    def __str__(self) -> str:
        return self.args[0]


class UncertaintyError(RunError):
    """A calculator has met a structure, `atoms`, at which the force `uncertainty` [atoms] is too high."""

    def __init__(self, message: str, atoms: "Atoms", uncertainty: "np.ndarray") -> None:
        super().__init__(message, atoms, uncertainty)  # all of them, so that it can cross between processes
        self.atoms, self.uncertainty = atoms, uncertainty

    def __str__(self) -> str:
        return self.args[0]


class located:
    """Put `place`, such as a file and frame, in front of any InputError from the block."""

    def __init__(self, place: object) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, InputError):
            raise InputError(f"{self._place}: {error}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, or lists them all if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"The choices are {', '.join(by_lower_case.values())}."


def as_path(value: object, argument: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{argument} must be a path, not {value!r:.80}.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 - Path's raises on an unknown ~name


def require(module: str, install: str) -> ModuleType:
    """Import what only an extra installs. `install` is a command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise MissingExtra(f"This needs {error.name}, which is not installed: {install}") from None


def refuse_unknown(names: Iterable[str], *functions: Callable[..., Any]) -> None:
    """`names` are what a `**` parameter has caught. Each must be another parameter of one of `functions`."""
    parameters = [each for function in functions for each in inspect.signature(function).parameters.values()]
    known = [each.name for each in parameters if each.kind != each.VAR_KEYWORD]
    for name in names:
        if name not in known:
            raise InputError(f"Unknown argument '{name}'. {suggest(name, known)}")
