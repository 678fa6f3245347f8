"""The input.data of n2p2 and RuNNer.

ASE's reader is not used, as it assumes Hartree and Bohr, and the format fixes no units.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.data.formats import text
from forcefield.data.options import ReadOptions, remedy
from forcefield.data.record import Record
from forcefield.errors import InputError

START = re.compile(r"(?im)\A(?:\s*#.*\n)*\s*begin\s")
_USUAL_COLUMNS = ["position(3)", "element", "charges", "unused", "forces(3)"]
_KEYWORDS = ("atom", "lattice", "energy", "charge", "comment")
_COLUMN = re.compile(r"(\w+)(?:\(([1-9][0-9]?)\))?")


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    if not (options.energy_unit and options.length_unit):
        raise InputError(
            f"{path} is n2p2 or RuNNer data, which has no fixed units. Give both, as in "
            f"{remedy('energy_unit', 'Hartree')} and {remedy('length_unit', 'Bohr')}."
        )
    for origin, lines in text.blocks(path, "begin", "end"):
        yield _record(origin, lines)


def _record(origin: str, lines: list[text.Line]) -> Record:
    info, widths = _header(origin, lines[0])
    found: dict[str, list[text.Line]] = {key: [] for key in _KEYWORDS}
    for number, (keyword, *words) in lines[1:]:
        if keyword.lower() not in found:
            raise InputError(f"{origin}, line {number}: {keyword[:60]!r} is none of {', '.join(found)}.")
        found[keyword.lower()].append((number, words))
    for key, count in (("lattice", 3), ("energy", 1), ("charge", 1)):
        if len(found[key]) not in (0, count):
            raise InputError(
                f"{origin}, line {found[key][-1][0]}: a frame has {count} '{key}' line(s) or none, "
                f"not {len(found[key])}."
            )
    info |= {key: text.table(found[key], 1, origin).item() for key in ("energy", "charge") if found[key]}
    if found["comment"]:
        info["comment"] = " ".join(word for _, words in found["comment"] for word in words)

    atoms = found["atom"]
    del widths["element"]
    table = text.table([(at, words[:3] + words[4:]) for at, words in atoms], sum(widths.values()), origin)
    symbols = [words[3] for _, words in atoms]
    numbers = text.numbers_of_symbols(symbols, lambda atom: f"{origin}, atom {atom}, line {atoms[atom][0]}")
    columns = zip(widths, np.split(table, np.cumsum([*widths.values()])[:-1], axis=1), strict=True)
    arrays = {name: (each[:, 0] if widths[name] == 1 else each).copy() for name, each in columns}
    arrays.pop("unused", None)
    cell = text.table(found["lattice"], 3, origin) if found["lattice"] else np.zeros((3, 3))
    pbc = np.full(3, bool(found["lattice"]))
    return Record(origin, numbers, arrays.pop("position"), cell, pbc, info, arrays)


def _header(origin: str, line: text.Line) -> tuple[dict[str, Any], dict[str, int]]:
    """The frame's set, and the width of each column of its atoms, which RuNNer 2 lists here."""
    number, words = line[0], [word.lower() for word in line[1][1:]]
    info = {"set": words.pop(0).removeprefix("set=")} if words[:1] in (["set=train"], ["set=test"]) else {}
    columns = words or _USUAL_COLUMNS
    widths = {match[1]: int(match[2] or 1) for match in map(_COLUMN.fullmatch, columns) if match}
    if len(widths) < len(columns) or [*widths.items()][:2] != [("position", 3), ("element", 1)]:
        raise InputError(
            f"{origin}, line {number}: 'begin' may be followed by set=train or set=test, and by the atoms' "
            f"columns, as in {' '.join(_USUAL_COLUMNS)}."
        )
    return info, widths
