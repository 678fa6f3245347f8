"""Extended XYZ, and plain XYZ as its simplest case.

ASE's reader is not used: it stops without a word at a blank line, drops a lower-case `lattice`,
rejects a stress of six numbers and names no line in its errors.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.data.formats import comment_line, text
from forcefield.data.record import Record
from forcefield.data.structure import as_numbers
from forcefield.errors import InputError

SUFFIXES = (".xyz", ".extxyz")
START = re.compile(r"\s*\d+\s*\n.*(?i:properties|lattice)\s*=")

_PROPERTY = r"([^:]+):([RISL]):([1-9][0-9]{0,5})"
_COLUMN_KINDS: dict[str, tuple[Callable[[str], Any], str]] = {
    "R": (text.real, "a number"),
    "I": (np.int64, "a whole number"),
    "L": (lambda word: {**comment_line.BOOLEANS, "1": True, "0": False}[word.lower()], "T or F"),
}


def iter_records(path: Path) -> Iterator[Record]:
    lines, frame_indices = text.numbered_lines(path), count()
    for number, line in lines:
        # Files joined end to end keep their byte-order marks.
        if not (first := line.lstrip("\ufeff").strip()):
            continue
        origin = f"{path}, frame {next(frame_indices)}"
        atom_count = text.atom_count(first, f"{origin}, line {number}")
        comment = [each for _, each in islice(lines, 1)]
        rows: list[tuple[int, str]] = []
        while more := list(islice(lines, atom_count - len(rows))):
            rows += [each for each in more if not each[1].isspace()]
        if len(rows) < atom_count:
            raise InputError(
                f"{origin}, line {rows[-1][0] if rows else number + len(comment)}: the file is cut off after "
                f"{len(rows)} of the frame's {atom_count} atoms."
            )
        yield _Block(origin, number + 1, comment[0], rows).record()


@lru_cache(maxsize=64)
def _properties(declared: str) -> tuple[tuple[str, str, int], ...] | None:
    """Name, kind and width of each group of columns, or None if `declared` is malformed."""
    if not re.fullmatch(f"{_PROPERTY}(?::{_PROPERTY})*", declared, re.IGNORECASE):
        return None
    words = declared.split(":")
    names, kinds, widths = words[::3], words[1::3], words[2::3]
    if len(set(names)) < len(names):
        return None
    return tuple(zip(names, map(str.upper, kinds), map(int, widths), strict=True))


@lru_cache(maxsize=1024)
def _keys_among(keys: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(key for key in keys if key.lower() in names)


class _Block:
    """The comment line and the atom lines of one frame."""

    def __init__(self, origin: str, first_line: int, comment: str, lines: list[tuple[int, str]]) -> None:
        self._origin = origin
        self._comment, self._lines = comment, lines
        self._header = f"{origin}, line {first_line}"
        self._info = comment_line.parse(comment, self._header)
        self._rows = [line.split() for _, line in lines]
        self._ends_in_newline = lines[-1][1][-1].isspace()

    def record(self) -> Record:
        arrays = self._arrays()
        positions = self._take(arrays, "pos", "positions", "position")
        if positions is None or positions.shape[1:] != (3,) or positions.dtype.kind not in "fi":
            raise InputError(f"{self._header}: Properties must include the positions, as pos:R:3.")
        numbers = self._numbers(arrays)
        cell, pbc = self._cell_and_pbc()
        geometry = numbers, positions, cell, pbc
        return Record(self._origin, *geometry, self._info, arrays, comment_line=self._comment)

    def _place(self, atom: int) -> str:
        return f"{self._origin}, atom {atom}, line {self._lines[atom][0]}"

    def _take(self, entries: dict[str, Any], *names: str) -> Any:
        """Remove and return the entry that has one of `names` in any letter case, or None."""
        keys = _keys_among(tuple(entries), names)
        if len(keys) > 1:
            raise InputError(f"{self._header}: '{keys[0]}' and '{keys[1]}' mean the same. Keep one.")
        return entries.pop(keys[0]) if keys else None

    def _arrays(self) -> dict[str, np.ndarray]:
        declared = self._take(self._info, "properties")
        extra = len(self._rows[0]) - 4
        default = "species:S:1:pos:R:3" + (f":unnamed:R:{extra}" if extra > 0 else "")
        layout = default if declared is None else str(declared)
        properties = _properties(layout)
        if properties is None:
            raise InputError(
                f"{self._header}: Properties={layout:.200} must be a list of name:kind:width with distinct "
                "names, as in species:S:1:pos:R:3."
            )
        total = sum(width for _, _, width in properties)
        if set(map(len, self._rows)) != {total}:
            atom, row = next(each for each in enumerate(self._rows) if len(each[1]) != total)
            raise InputError(
                f"{self._place(atom)}: expected {total} columns ({layout:.200}), but found {len(row)}. "
                "The line is cut off or damaged, or the number of atoms is wrong."
            )
        if not self._ends_in_newline:
            self._check_last_number()
        columns = iter(zip(*self._rows, strict=True))
        return {name: self._array(name, kind, [*islice(columns, width)]) for name, kind, width in properties}

    def _array(self, name: str, kind: str, columns: list[tuple[str, ...]]) -> np.ndarray:
        array: np.ndarray | None = None
        with suppress(ValueError, OverflowError):
            if kind == "R":
                array = np.fromiter(map(float, chain(*columns)), np.float64).reshape(len(columns), -1)
            elif kind != "L":
                array = np.array(columns, dtype=np.int64 if kind == "I" else str)
        if array is None:  # the slow way knows more spellings, and finds the line at fault
            array = np.array([self._column_by_word(name, kind, column) for column in columns])
        return array[0] if len(columns) == 1 else array.T

    def _column_by_word(self, name: str, kind: str, words: tuple[str, ...]) -> list[Any]:
        convert, wanted = _COLUMN_KINDS[kind]
        values = []
        for atom, word in enumerate(words):
            try:
                values.append(convert(word))
            except (ValueError, OverflowError, KeyError):
                fault = f"{word[:60]!r} in '{name}' is not {wanted}.{text.comma_hint(word)}"
                raise InputError(f"{self._place(atom)}: {fault}") from None
        return values

    def _check_last_number(self) -> None:
        """A file with no final newline may be cut inside its last number, which would still parse."""
        words = [*self._rows[-1][-3:-1], *(row[-1] for row in self._rows)]
        *others, last = (len(word.partition(".")[2]) for word in words)
        place = self._place(len(self._rows) - 1)
        if len(set(others)) > 1:
            text.warn_of_no_newline(place)
        elif others and others[0] >= 4 and last < others[0]:
            raise InputError(
                f"{place}: the file is cut off inside its last number, {self._rows[-1][-1]}. "
                "If that number is whole, end the line with a newline."
            )

    def _numbers(self, arrays: dict[str, np.ndarray]) -> np.ndarray | None:
        symbols = self._take(arrays, "species", "symbols", "element", "elements")
        numbers = self._take(arrays, "z", "numbers")
        if symbols is None and numbers is None:
            symbols = self._take(arrays, "type", "types")
        if any(column is not None and column.ndim != 1 for column in (symbols, numbers)):
            raise InputError(f"{self._header}: the elements must take one column, as in species:S:1.")
        if numbers is not None and numbers.dtype.kind not in "if":
            raise InputError(f"{self._header}: atomic numbers must be declared as Z:I:1.")
        if symbols is None:
            if numbers is None:
                raise InputError(f"{self._header}: Properties must include species:S:1, Z:I:1 or type:I:1.")
            return np.asarray(numbers)
        words = symbols.astype(str, copy=False).tolist()
        if all(word.isdecimal() and len(word) < 10 for word in words):
            if numbers is None:
                arrays["type"] = np.array(words, dtype=np.int64)
            return numbers
        named = text.numbers_of_symbols(words, self._place)
        if numbers is not None and (named != numbers).any():
            atom = int((named != numbers).argmax())
            raise InputError(f"{self._place(atom)}: {symbols[atom]} is not element {numbers[atom]}.")
        return named

    def _cell_and_pbc(self) -> tuple[np.ndarray, np.ndarray]:
        lattice, flags = self._take(self._info, "lattice"), self._take(self._info, "pbc")
        if lattice is None:
            cell = np.zeros((3, 3))
            for key, value in self._info.items():
                if flags is None and isinstance(value, np.ndarray) and re.match("(?i)cell|box|lat", key):
                    raise InputError(
                        f"{self._header}: '{key}' looks like a cell. "
                        'Give it as Lattice="ax ay az bx by bz cx cy cz", or add pbc="F F F".'
                    )
        else:
            cell = as_numbers(lattice, "Lattice", (9,), self._header).reshape(3, 3)
        if flags is None:
            return cell, np.full(3, bool(cell.any()))
        pbc = np.asarray(flags if isinstance(flags, int | np.ndarray) else None)
        if pbc.shape not in ((), (3,)) or not set(pbc.ravel().tolist()) <= {0, 1}:
            raise InputError(f'{self._header}: pbc must be three of T and F, as in "T T F", not {flags!r}.')
        return cell, np.full(3, pbc, dtype=bool)
