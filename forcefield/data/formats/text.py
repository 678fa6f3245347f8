"""What the text formats share: lines, numbers and element symbols."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from ase.data import atomic_numbers

from forcefield.data.record import MAX_ATOMS, logger
from forcefield.errors import InputError
from forcefield.storage.compression import open_text

MAX_LINE = 100_000_000  # characters; DeePMD's raw files hold a whole frame in one line

Line = tuple[int, list[str]]  # its number, from 1, and its words

_NUMBERS = {symbol.lower(): number for symbol, number in atomic_numbers.items() if number}


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    with open_text(path) as stream:
        for number, line in enumerate(iter(functools.partial(stream.readline, MAX_LINE), ""), start=1):
            if len(line) == MAX_LINE:
                raise InputError(f"{path}, line {number}: a line holds fewer than {MAX_LINE:,} characters.")
            yield number, line


def split_lines(path: Path) -> Iterator[Line]:
    """The lines that are neither blank nor comments that start with #."""
    for number, line in numbered_lines(path):
        words = line.lstrip("\ufeff").split()  # files joined end to end keep their byte-order marks
        if words and not words[0].startswith("#"):
            yield number, words


def warn_of_no_newline(place: str) -> None:
    """A file that is cut inside its last number still parses."""
    logger.warning("%s: the file has no final newline. Check that it is not cut off.", place)


def real(word: str) -> float:
    """Like `float`, and with Fortran's D exponents."""
    return float(word.lower().replace("d", "e"))


def comma_hint(word: str) -> str:
    return " Write decimals with a point, and put spaces between columns." if "," in word else ""


def table(lines: Sequence[Line], width: int, origin: str) -> np.ndarray:
    """[lines, width] float64."""
    for number, words in lines:
        if len(words) != width:
            raise InputError(
                f"{origin}, line {number}: expected {width} number(s), but found {len(words)} word(s). "
                f"The line is cut off or damaged.{comma_hint(''.join(words))}"
            )
    with suppress(ValueError):
        return np.array([words for _, words in lines], dtype=np.float64).reshape(len(lines), width)
    # The slow way knows more spellings, and finds the line at fault.
    return np.array([[_number(word, f"{origin}, line {at}") for word in words] for at, words in lines])


def _number(word: str, place: str) -> float:
    try:
        return real(word)
    except ValueError:
        raise InputError(f"{place}: {word[:60]!r} is not a number.{comma_hint(word)}") from None


def atom_count(text: str, place: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise InputError(f"{place}: a frame must start with its number of atoms, not {text[:60]!r}.")
    if int(text) == 0:
        raise InputError(f"{place}: the frame has no atoms.")
    if int(text) > MAX_ATOMS:
        raise InputError(f"{place}: the frame claims {text} atoms, and the limit is {MAX_ATOMS:,}.")
    return int(text)


def numbers_of_symbols(symbols: Sequence[str], place: Callable[[int], str]) -> np.ndarray:
    """Atomic numbers, from symbols in any letter case. `place` names the one at a position."""
    known = {symbol: _NUMBERS.get(symbol.lower(), 0) for symbol in set(symbols)}
    numbers = np.fromiter(map(known.__getitem__, symbols), np.int64, len(symbols))
    if not all(known.values()):
        at = int(numbers.argmin())
        raise InputError(f"{place(at)}: {symbols[at][:60]!r} is not an element symbol.")
    return numbers


def blocks(path: Path, first: str, last: str) -> Iterator[tuple[str, list[Line]]]:
    """Each frame's origin, and its lines from the one that starts with `first` to that before `last`."""
    block: list[Line] = []
    frame, keywords = 0, (first.lower(), last.lower())
    for number, words in split_lines(path):
        keyword, origin = words[0].lower(), f"{path}, frame {frame}"
        if (keyword == keywords[0]) == bool(block):
            wanted = last if block else first
            raise InputError(f"{origin}, line {number}: expected {wanted}, not {words[0][:60]!r}.")
        if keyword == keywords[1]:
            if len(words) > 1:
                raise InputError(f"{origin}, line {number}: {last} must stand alone on its line.")
            yield origin, block
            block, frame = [], frame + 1
        else:
            block.append((number, words))
            if len(block) > 2 * MAX_ATOMS:
                raise InputError(f"{origin}: a frame holds at most {MAX_ATOMS:,} atoms.")
    if block:
        raise InputError(f"{path}, frame {frame}, line {block[-1][0]}: the file is cut off before {last}.")
