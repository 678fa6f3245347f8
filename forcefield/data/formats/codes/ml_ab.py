"""ML_AB and ML_ABN, the training sets of VASP's own force fields."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from forcefield.data.formats import text
from forcefield.data.formats.codes import vasp
from forcefield.data.formats.codes.output import Output, on
from forcefield.data.options import ReadOptions
from forcefield.data.record import MAX_ATOMS, Record, logger
from forcefield.errors import InputError

_NUMBER, _RULE = r"-?[\d.]", r"[=*]{5}"


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    training_set, count = _TrainingSet(path), 0
    for count, record in enumerate(training_set.records(), start=1):  # noqa: B007
        yield record
    if count != training_set.stated:
        message = "%s holds %d configurations, but says that it has %d. Check that it is not cut off."
        logger.warning(message, path, count, training_set.stated)


class _TrainingSet(Output):
    ends_in_table = True
    stated = 0  # the number of configurations
    _numbers, _cell = np.zeros(0, int), np.zeros((3, 3))

    def end_job(self, normally: bool) -> None:
        if self.has_step and "stress" not in self.step.info:
            raise InputError(f"{self.where}: a configuration is cut off before its stress.")
        self.end_step()

    @on(r"The number of configurations")
    def _count(self) -> None:
        self.stated += text.atom_count(" ".join(self.rows(r"\d", 1)[0][1]), self.where)

    @on(r"System name")
    def _name(self) -> None:
        self.end_job(normally=True)
        self.line(), self.line()  # free text, which no rule must see

    @on(r"Atom types and atom numbers")
    def _types(self) -> None:
        rows = self.rows(r"[A-Za-z]", _RULE)
        counts = [text.atom_count(" ".join(words[1:]), f"{self.path}, line {at}") for at, words in rows]
        if sum(counts) > MAX_ATOMS:
            raise InputError(f"{self.where}: a frame holds at most {MAX_ATOMS:,} atoms.")
        self._numbers = self.elements(rows, 0).repeat(counts)

    @on(r"Primitive lattice vectors")
    def _lattice(self) -> None:
        self._cell = self.columns(self.rows(_NUMBER, 3), 0)

    @on(r"(?:Wycoff|Atomic) positions")
    def _positions(self) -> None:
        positions = self.columns(self.rows(_NUMBER, _RULE), 0)
        if len(positions) != len(self._numbers):
            raise InputError(f"{self.where}: {len(positions)} positions are for {len(self._numbers)} atoms.")
        self.place(self._numbers, positions, self._cell)

    @on(r"Total energy \(eV\)")
    def _energy(self) -> None:
        self.set_energy(self.columns(self.rows(_NUMBER, 1), 0, 1).item())

    @on(r"Forces \(eV")
    def _forces(self) -> None:
        self.set_column("forces", self.columns(self.rows(_NUMBER, _RULE), 0))

    @on(r"Stress \(kbar\)")
    def _stress(self) -> None:
        rows = self.rows(_NUMBER, 1) + self.rows(_NUMBER, 1)
        if "XY" not in self.heading:
            raise InputError(f"{self.where}: the stress lacks one of its two rows.")
        self.step.info["stress"] = vasp.stress_of(self.columns(rows, 0).ravel())
