"""The failures that a user is told about in plain words, with no traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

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


class RunError(RuntimeError):
    """A run on acceptable input could not finish."""


class UncertaintyError(RunError):
    """A calculator has met a structure, `atoms`, at which the force `uncertainty` [atoms] is too high."""

    def __init__(self, message: str, atoms: "Atoms", uncertainty: "np.ndarray") -> None:
        super().__init__(message, atoms, uncertainty)  # all of them, so that it can cross between processes
        self.atoms, self.uncertainty = atoms, uncertainty

    def __str__(self) -> str:
        return self.args[0]


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place`, such as a file and frame, in front of any InputError from the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, or lists them all if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"The choices are {', '.join(by_lower_case.values())}."
