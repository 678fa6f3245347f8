"""VASP's OUTCAR.

ASE's reader does not look at convergence, charge or a second job, and fails on the columns without
van der Waals forces and on the predictions of VASP's own force field.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.io.vasp_parsers.vasp_outcar_parsers import read_constraints_from_file

from forcefield.data.formats import text
from forcefield.data.formats.ase_atoms import movable_of
from forcefield.data.formats.codes import vasp
from forcefield.data.formats.codes.output import NUMBERED, Output, on
from forcefield.data.formats.codes.steps import CUT_OFF, NO_GEOMETRY, NOT_CONVERGED
from forcefield.data.options import ReadOptions
from forcefield.data.record import MAX_ATOMS, Record
from forcefield.errors import InputError

_NUMBER = r"[-*\d]\S*[\d*]"


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    return _Outcar(path).records()


class _Outcar(Output):
    """A step runs from its first iteration to its forces and energy. ML predictions lie outside."""

    @on(r"vasp\.\d")
    def _start(self) -> None:
        self.end_job(normally=False)
        self._tags: dict[str, float] = {}
        self._potentials: list[str] = []
        self._valences: list[float] = []
        self._numbers = np.zeros(0, int)
        self._valence: float | None = None
        self._cell = np.zeros((3, 3))
        self._iterations, self._change = 0, np.inf
        self._movable: np.ndarray | None = None
        self._is_response = False

    def end_job(self, normally: bool) -> None:
        if self.has_step:
            if "forces" in self.step.arrays and not normally:
                raise InputError(f"{self.where}: the file is cut off before the energy of its last step.")
            if "energy" in self.step.info or not normally:
                self.step.fault = NO_GEOMETRY if normally else CUT_OFF
        self.end_step()

    @on(r"General timing and accounting")
    def _end(self) -> None:
        self.end_job(normally=True)

    @on(r"Linear response")
    def _response(self) -> None:
        """Its iterations, energies and forces look like a step's, but are derivatives."""
        self._is_response = bool(self._iterations)

    @on(r"POTCAR:\s+(?:(?:PAW|US|NC)\S*\s+)?([A-Z][a-z]?)")
    def _potential(self, symbol: str) -> None:
        self._potentials.append(symbol)

    @on(r"POMASS\s*=.*ZVAL\s*=\s*(\S+)")
    def _potential_valence(self, valence: str) -> None:
        self._valences.append(self.real(valence))

    @on(r"ions per type\s*=(.*)")
    def _counts(self, words: str) -> None:
        counts = [text.atom_count(word, self.where) for word in words.split()]
        symbols = self._potentials[: len(counts)]  # each is listed twice
        if len(symbols) < len(counts) or not 0 < sum(counts) <= MAX_ATOMS:
            raise InputError(f"{self.where}: these numbers of ions do not go with the lines 'POTCAR:'.")
        self._numbers = text.numbers_of_symbols(symbols, lambda _: self.where).repeat(counts)
        if len(self._valences) == len(counts):
            self._valence = float(np.dot(self._valences, counts))
        self._movable = _movable(self.path.parent, self._numbers)

    @on(rf"({'|'.join(vasp.TAGS)})\s*=\s*([^\s;]+)")
    def _tag(self, name: str, value: str) -> None:
        if len(self._numbers):  # VASP 6 first echoes the INCAR, as the user typed it
            self._tags[name] = self.real(value)

    @on(r"direct lattice vectors")
    def _lattice(self) -> None:
        rows = [(at, _apart(" ".join(words), 9).split()) for at, words in self.rows(_NUMBER, 3)]
        self._cell = self.columns(rows, 0)

    @on(r"-+ *Iteration\s*[\d*]+\s*\(\s*(\d+)\)")
    def _iteration(self, count: str) -> None:
        if not len(self._numbers):
            raise InputError(f"{self.where}: the line 'ions per type' is missing before this one.")
        if self.has_step and "energy" in self.step.info:
            self.end_job(normally=True)
        if not (self.has_step or self._is_response):
            self.place(self._numbers, np.zeros((len(self._numbers), 3)), self._cell)
            self.step.conventions, self.step.pbc = vasp.CONVENTIONS, np.ones(3, bool)
        self._iterations, self._change = int(count), np.inf

    @on(r"total energy-change \(2\. order\)\s*:\s*(\S+?)\s*\(\s*(\S+)\)")
    def _energy_change(self, total: str, bands: str) -> None:
        self._change = np.abs(self.reals(re.sub(r"(?<=\d)-(?=\d{3}\b)", "E-", f"{total} {bands}"), 2)).max()

    @on(r"-+ *aborting loop (EDIFF was not reached|because hard stop)")
    def _aborted(self, cause: str) -> None:
        if self.has_step and (self._tags.get("EDIFF") != 0 or "EDIFF" not in cause):
            self.step.fault = NOT_CONVERGED

    @on(r"number of electron +\S+ +magnetization +(\S+)\s*$")
    def _moment(self, moment: str) -> None:
        if self.has_step:
            self.step.info["magmom"] = self.real(moment)

    @on(r"magnetization \(x\)")
    def _moments(self) -> None:
        if self.has_step and self._tags.get("ISPIN") == 2:
            self.set_column("magmoms", self.columns(self.rows(NUMBERED, len(self._numbers)), -1, 1)[:, 0])

    @on(r"in kB(.*)")
    def _stress(self, words: str) -> None:
        kbar = np.full(6, np.nan) if "****" in words else self.reals(_apart(words, 5), 6)
        if self.has_step:
            self.step.info["stress"] = vasp.stress_of(kbar)

    @on(r"POSITION\s+TOTAL-FORCE(?!.*\(ML\))")
    def _forces(self) -> None:
        if self.has_step:
            rows = self.rows(r"-?[\d*]", r"-{5}")
            self.set_column("forces", self.columns(rows, 3))
            self.step.positions, self.step.cell = self.columns(rows, 0), self._cell
            if self._movable is not None:
                self.step.arrays["move_mask"] = self._movable
            self._end_if_whole()

    @on(r"FREE ENERGIE OF THE ION-ELECTRON SYSTEM")
    def _energies(self) -> None:
        if not self.has_step:
            return
        free = self.rows(r"free\s+energy\s+TOTEN", 1)
        self.step.info["free_energy"] = self.columns(free, 4, 1).item()
        cold = " ".join(self.rows(r"energy\s+without\s+entropy", 1)[0][1]).partition(">0) =")[2]
        self.step.info["energy"] = self.real("".join(cold.split()[:1]))
        self.set_fault(vasp.fault_of(self._tags, self._iterations, self._change))
        self._end_if_whole()

    def _end_if_whole(self) -> None:
        """Old versions print the energy before the forces."""
        if "energy" in self.step.info and "forces" in self.step.arrays:
            self.state = vasp.state_of(self._tags, self._valence)
            self.end_step()


def _apart(words: str, decimals: int) -> str:
    """Full columns run together, as those of the cell do from 100 Å on."""
    return re.sub(rf"(\.\d{{{decimals}}})(?=\d+\.)", r"\1 ", words)


def _movable(folder: Path, numbers: np.ndarray) -> np.ndarray | None:
    """The selective dynamics of the CONTCAR or POSCAR beside an OUTCAR, which does not hold them itself."""
    try:
        return movable_of(Atoms(numbers, constraint=read_constraints_from_file(folder)))
    except Exception:  # that file is of another run, or damaged. The labels do not depend on it
        return None
