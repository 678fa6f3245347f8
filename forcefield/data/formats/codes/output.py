"""Reading a program's printed output in one pass, by rules for the lines that matter."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from forcefield.data.conventions.units import size_of
from forcefield.data.formats import text
from forcefield.data.formats.codes.steps import CUT_OFF, NO_GEOMETRY, Step, sound_records
from forcefield.data.record import MAX_ATOMS, Record, logger
from forcefield.errors import InputError, located

Rule = TypeVar("Rule", bound=Callable[..., None])

NUMBERED = r"\d+\s"  # a row that starts with its atom's number
_LONGEST_HEADING = 12  # lines between a table's title and its first row


def on(pattern: str) -> Callable[[Rule], Rule]:
    """Call a method, with the groups of `pattern`, for each line that starts with it after its indent."""

    def mark(method: Rule) -> Rule:
        method.pattern = re.compile(pattern)  # type: ignore[attr-defined]
        return method

    return mark


def words_of(line: str) -> list[str]:
    """Fortran's fixed columns run together at a minus sign, and hold stars if a number does not fit."""
    return re.sub(r"(?<=\d)-", " -", re.sub(r"\*{4,}", " nan ", line)).split()


def element_of(label: str) -> str:
    """Fe for Fe1, Fe_up or Fe:2."""
    return re.split(r"[\d_:(>-]", label)[0]


class Output:
    """A subclass has a rule for each kind of line, which fills `step` or begins the next with `place`."""

    ends_in_table = False  # whether a whole file does

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state: dict[str, Any] = {}  # the charge and spin of this job
        self.heading = ""  # the lines before the first row of the last table
        self._step: Step | None = None
        self._lines = text.numbered_lines(path)
        self._number = 0
        self._finished: list[Step] = []
        self._start()

    def _start(self) -> None:
        """Set what a subclass keeps for one job. It is also the rule for a job's first line."""

    def records(self) -> Iterator[Record]:
        return sound_records(self.path, self.steps())

    def steps(self) -> Iterator[Step]:
        rules: list[Any] = [each for each in vars(type(self)).values() if hasattr(each, "pattern")]
        any_rule = re.compile("|".join(f"(?:{each.pattern.pattern})" for each in rules))
        for number, line in self._lines:
            self._number = number
            if any_rule.match(line := line.lstrip(" \t\ufeff")):
                rule, match = next((each, match) for each in rules if (match := each.pattern.match(line)))
                if line.endswith("\n") or not match.groups():  # or its number may be cut
                    rule(self, *match.groups())
                yield from self._finished
                self._finished.clear()
        self.end_job(normally=False)
        yield from self._finished

    @property
    def where(self) -> str:
        return f"{self.path}, line {self._number}"

    @property
    def step(self) -> Step:
        if self._step is None:
            raise InputError(f"{self.where}: results come before any geometry. The file lacks a part.")
        return self._step

    @property
    def has_step(self) -> bool:
        return self._step is not None

    def place(self, numbers: np.ndarray, positions: np.ndarray, cell: np.ndarray | None = None) -> None:
        """Begin a step at `positions` [atoms, 3] in Å."""
        self.end_step()
        cell = np.zeros((3, 3)) if cell is None else cell
        self._step = Step(self.where, numbers, positions, cell, np.asarray(cell.any(axis=1)))

    def repeat(self, fault: str | None) -> None:
        """Begin a step at the last geometry."""
        last = self.step
        self.end_step()
        self._step = Step(self.where, last.numbers, last.positions, last.cell, last.pbc, fault=fault)

    def set_energy(self, energy: float) -> None:
        """A later energy refines the earlier, unless the forces lie between them."""
        if "energy" in self.step.info and "forces" in self.step.arrays:
            self.repeat(NO_GEOMETRY)
        self.step.info["energy"] = energy

    def set_fault(self, fault: str | None, instead_of: str | None = None) -> None:
        if self.step.fault == instead_of:
            self.step.fault = fault

    def set_column(self, key: str, values: np.ndarray) -> None:
        if len(values) != (atoms := len(self.step.positions)):
            raise InputError(f"{self.where}: there are {key} for {len(values)} atoms, not for {atoms}.")
        self.step.arrays[key] = values

    def end_step(self) -> None:
        if self._step:
            self._step.info |= self.state
            self._finished.append(self._step)
        self._step = None

    def end_job(self, normally: bool) -> None:
        """Without its forces, the last energy of a job that broke off may be an intermediate one."""
        if self._step and not normally:
            if "energy" not in self.step.info or "forces" not in self.step.arrays:
                self.set_fault(CUT_OFF)
            else:
                logger.warning("%s: a run is cut off. Its whole steps are read.", self.path)
        self.end_step()
        self.state = {}

    def line(self) -> str:
        self._number, line = next(self._lines, (self._number, ""))
        if not line.endswith("\n"):
            if not (line and self.ends_in_table):
                raise InputError(f"{self.where}: the file is cut off inside a table.")
            text.warn_of_no_newline(self.where)
        return line.strip()

    def rows(self, first: str, end: str | int) -> list[text.Line]:
        """A table, from the line that matches `first`: so many rows, or up to a line that matches `end`."""
        self.heading = ""
        while not re.match(first, line := self.line()):
            self.heading += f"{line}\n"
            if self.heading.count("\n") > _LONGEST_HEADING:
                raise InputError(f"{self.where}: the table that should start here is missing or damaged.")
        rows = [(self._number, words_of(line))]
        while len(rows) != end and len(rows) <= MAX_ATOMS:
            line = self.line()
            if isinstance(end, str) and re.match(end, line):
                break
            rows.append((self._number, words_of(line)))
        return rows

    def columns(self, rows: Sequence[text.Line], start: int, width: int = 3) -> np.ndarray:
        """[rows, width], from the word at `start` on. Stars may cover several words, so their row is NaN."""
        stop = start + width or None
        cut = [(at, ["nan"] * width if "nan" in words else words[start:stop]) for at, words in rows]
        return text.table(cut, width, str(self.path))

    def elements(self, rows: Sequence[text.Line], column: int) -> np.ndarray:
        symbols = [element_of("".join(words[column : column + 1])) for _, words in rows]
        return text.numbers_of_symbols(symbols, lambda row: f"{self.path}, line {rows[row][0]}")

    def reals(self, words: str, count: int | None = None) -> np.ndarray:
        found = words_of(words)
        return text.table([(self._number, found)], count or len(found), str(self.path))[0]

    def real(self, word: str) -> float:
        return float(self.reals(word, 1)[0])

    def unit(self, label: str, spelling: str) -> float:
        with located(self.where):
            return size_of(label, spelling)
