"""Extended XYZ, and plain XYZ as its simplest case.

ASE's reader is not used: it stops without a word at a blank line, drops a lower-case `lattice`,
rejects a stress of six numbers and names no line in its errors.
"""

import codecs
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from forcefield.data.compression import open_file
from forcefield.data.formats import comment_line
from forcefield.data.options import ReadOptions
from forcefield.data.record import NO_OPTIONS, Record
from forcefield.data.structure import finite_numbers
from forcefield.data.units import SIZES, unit_name
from forcefield.errors import InputError

logger = logging.getLogger(__name__)

SUFFIXES = (".xyz", ".extxyz")
MAX_ATOMS = 10_000_000

_PROPERTY = r"([^:]+):([RISL]):([1-9][0-9]{0,5})"
_NUMBERS = {symbol.lower(): number for symbol, number in atomic_numbers.items() if number}
_COLUMN_KINDS: dict[str, tuple[Callable[[str], Any], str]] = {
    "R": (lambda word: float(word.lower().replace("d", "e")), "a number"),
    "I": (np.int64, "a whole number"),
    "L": (lambda word: {**comment_line.BOOLEANS, "1": True, "0": False}[word.lower()], "T or F"),
}


def iter_records(path: Path) -> Iterator[Record]:
    with open_file(path, "rb") as stream:
        encoding = "utf-16" if stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    with open_file(path, "rt", encoding=encoding, errors="backslashreplace") as stream:
        lines = enumerate(stream, start=1)
        frame_indices = count()
        for number, line in lines:
            if line.isspace():
                continue
            origin = f"{path}, frame {next(frame_indices)}"
            atom_count = _atom_count(line, f"{origin}, line {number}")
            body = [text for _, text in islice(lines, atom_count + 1)]
            if len(body) <= atom_count:
                raise InputError(
                    f"{origin}, line {number + len(body)}: the file is cut off after "
                    f"{max(len(body) - 1, 0)} of the frame's {atom_count} atoms."
                )
            yield _Block(origin, number + 1, body).record()


def _atom_count(line: str, place: str) -> int:
    # Files joined end to end keep their byte-order marks.
    text = line.strip().lstrip("\ufeff")
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise InputError(f"{place}: a frame must start with its number of atoms, not {text[:60]!r}.")
    if int(text) == 0:
        raise InputError(f"{place}: the frame has no atoms.")
    if int(text) > MAX_ATOMS:
        raise InputError(f"{place}: the frame claims {text} atoms, and the limit is {MAX_ATOMS:,}.")
    return int(text)


@lru_cache(maxsize=64)
def _properties(text: str) -> tuple[tuple[str, str, int], ...] | None:
    """Name, kind and width of each group of columns, or None if `text` is malformed."""
    if not re.fullmatch(f"{_PROPERTY}(?::{_PROPERTY})*", text, re.IGNORECASE):
        return None
    words = text.split(":")
    names, kinds, widths = words[::3], words[1::3], words[2::3]
    if len(set(names)) < len(names):
        return None
    return tuple(zip(names, map(str.upper, kinds), map(int, widths), strict=True))


class _Block:
    """The comment line and the atom lines of one frame."""

    def __init__(self, origin: str, first_line: int, lines: list[str]) -> None:
        self._origin = origin
        self._first_line = first_line
        self._header = f"{origin}, line {first_line}"
        self._info = comment_line.parse(lines[0], self._header)
        self._rows = [line.split() for line in lines[1:]]
        self._ends_in_newline = lines[-1][-1].isspace()

    def record(self) -> Record:
        arrays = self._arrays()
        positions = self._take(arrays, "pos", "positions", "position")
        if positions is None or positions.shape[1:] != (3,) or positions.dtype.kind not in "fi":
            raise InputError(f"{self._header}: Properties must include the positions, as pos:R:3.")
        numbers = self._numbers(arrays)
        cell, pbc = self._cell_and_pbc()
        units = self._stored_units()
        return Record(self._origin, numbers, positions, cell, pbc, self._info, arrays, stored_units=units)

    def _place(self, atom: int) -> str:
        return f"{self._origin}, atom {atom}, line {self._first_line + 1 + atom}"

    def _take(self, entries: dict[str, Any], *names: str) -> Any:
        """Remove and return the entry that has one of `names` in any letter case, or None."""
        keys = [key for key in entries if key.lower() in names]
        if len(keys) > 1:
            raise InputError(f"{self._header}: '{keys[0]}' and '{keys[1]}' mean the same. Keep one.")
        return entries.pop(keys[0]) if keys else None

    def _arrays(self) -> dict[str, np.ndarray]:
        declared = self._take(self._info, "properties")
        extra = len(self._rows[0]) - 4
        default = "species:S:1:pos:R:3" + (f":unnamed:R:{extra}" if extra > 0 else "")
        text = default if declared is None else str(declared)
        properties = _properties(text)
        if properties is None:
            raise InputError(
                f"{self._header}: Properties={text:.200} must be a list of name:kind:width with distinct "
                "names, as in species:S:1:pos:R:3."
            )
        total = sum(width for _, _, width in properties)
        for atom, row in enumerate(self._rows):
            if len(row) != total:
                raise InputError(
                    f"{self._place(atom)}: expected {total} columns ({text:.200}), but found {len(row)}. "
                    "The line is cut off or damaged, or the number of atoms is wrong."
                )
        if not self._ends_in_newline:
            self._check_last_number()
        columns = iter(zip(*self._rows, strict=True))
        return {
            name: self._array(name, kind, list(islice(columns, width))) for name, kind, width in properties
        }

    def _array(self, name: str, kind: str, columns: list[tuple[str, ...]]) -> np.ndarray:
        array: np.ndarray | None = None
        if kind != "L":
            with suppress(ValueError, OverflowError):
                array = np.array(columns, dtype={"R": np.float64, "I": np.int64, "S": str}[kind])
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
                hint = " Write decimals with a point, and put spaces between columns." if "," in word else ""
                raise InputError(
                    f"{self._place(atom)}: {word[:60]!r} in '{name}' is not {wanted}.{hint}"
                ) from None
        return values

    def _check_last_number(self) -> None:
        """A file with no final newline may be cut inside its last number, which would still parse."""
        *others, last = (
            len(word.partition(".")[2]) for word in [*self._rows[-1][-3:-1], *(r[-1] for r in self._rows)]
        )
        place = self._place(len(self._rows) - 1)
        if len(set(others)) > 1:
            logger.warning("%s: the file has no final newline. Check that it is not cut off.", place)
        elif others and others[0] >= 4 and last < others[0]:
            raise InputError(
                f"{place}: the file is cut off inside its last number, {self._rows[-1][-1]}. "
                "If that number is whole, end the line with a newline."
            )

    def _numbers(self, arrays: dict[str, np.ndarray]) -> np.ndarray | None:
        symbols = self._take(arrays, "species", "symbols", "element", "elements")
        numbers = self._take(arrays, "z", "numbers")
        types = self._take(arrays, "type", "types") if symbols is None and numbers is None else None
        if symbols is None and types is not None:
            symbols = types
        if any(column is not None and column.ndim != 1 for column in (symbols, numbers)):
            raise InputError(f"{self._header}: the elements must take one column, as in species:S:1.")
        if numbers is not None and numbers.dtype.kind not in "if":
            raise InputError(f"{self._header}: atomic numbers must be declared as Z:I:1.")
        if symbols is None:
            if numbers is None:
                raise InputError(f"{self._header}: Properties must include species:S:1, Z:I:1 or type:I:1.")
            return np.asarray(numbers)
        words = [str(symbol).lower() for symbol in symbols.tolist()]
        if all(word.isdecimal() and len(word) < 10 for word in words):
            if numbers is None:
                arrays["type"] = np.array(words, dtype=np.int64)
            return numbers
        named = np.array([_NUMBERS.get(word, 0) for word in words])
        if not named.all():
            atom = int(named.argmin())
            raise InputError(f"{self._place(atom)}: {str(symbols[atom])[:60]!r} is not an element symbol.")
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
            cell = finite_numbers(lattice, "Lattice", (9,), self._header).reshape(3, 3)
        if flags is None:
            return cell, np.full(3, bool(cell.any()))
        pbc = np.asarray(flags if isinstance(flags, int | np.ndarray) else None)
        if pbc.shape not in ((), (3,)) or not set(pbc.ravel().tolist()) <= {0, 1}:
            raise InputError(f'{self._header}: pbc must be three of T and F, as in "T T F", not {flags!r}.')
        return cell, np.full(3, pbc, dtype=bool)

    def _stored_units(self) -> ReadOptions:
        units = {option: name for option in SIZES if (name := self._take(self._info, option, f"{option}s"))}
        for word in [key for key, value in self._info.items() if value is True]:
            with suppress(InputError):  # as in "energy = -76.4 Hartree"
                units.setdefault("energy_unit", unit_name("energy_unit", word.strip("(),")))
                del self._info[word]
        try:
            return ReadOptions(**units) if units else NO_OPTIONS
        except InputError as error:
            raise InputError(f"{self._header}: {error}") from None
