"""The failures that a user is told about in plain words, with no traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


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
