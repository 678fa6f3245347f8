"""XYZ files whose comment line is a program's own, and whose columns need not be positions."""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from forcefield.data.formats import text
from forcefield.data.formats.codes.output import element_of, words_of
from forcefield.errors import InputError


class Block(NamedTuple):
    origin: str
    comment: str
    numbers: np.ndarray  # [atoms]
    vectors: np.ndarray  # [atoms, 3]


def blocks(path: Path) -> Iterator[Block]:
    lines = (each for each in text.numbered_lines(path) if each[1].strip("\ufeff \t\n"))
    for frame, (number, first) in zip(count(), lines):
        origin = f"{path}, frame {frame}"
        atoms = text.atom_count(first.strip("\ufeff \t\n"), f"{origin}, line {number}")
        found = [*islice(lines, atoms + 1)]
        if len(found) <= atoms:
            raise InputError(f"{origin}, line {number}: the file is cut off inside this frame.")
        if not found[-1][1].endswith("\n"):
            text.warn_of_no_newline(origin)
        yield Block(origin, found[0][1], *_atoms([(at, words_of(line)) for at, line in found[1:]], origin))


def _atoms(rows: list[text.Line], origin: str) -> tuple[np.ndarray, np.ndarray]:
    symbols = [element_of(words[0]) for _, words in rows]
    numbers = text.numbers_of_symbols(symbols, lambda atom: f"{origin}, atom {atom}, line {rows[atom][0]}")
    values = [(at, ["nan"] * 3 if "nan" in words else words[1:]) for at, words in rows]
    return numbers, text.table(values, 3, origin)
