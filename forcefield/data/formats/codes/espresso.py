"""The output of Quantum ESPRESSO's pw.x.

ASE's reader takes a step's first energy, which with `iprint` or a hybrid functional is not the converged
one, and does not look at convergence or the state.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols
from ase.units import Bohr, Rydberg

from forcefield.data.formats import text
from forcefield.data.formats.codes.output import NUMBERED, Output, element_of, on
from forcefield.data.formats.codes.steps import NOT_CONVERGED, state
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record
from forcefield.errors import InputError

_NUMBER = r"[-*\d]"


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    return _Output(path).records()


class _Output(Output):
    @on(r"Program PWSCF")
    def _start(self) -> None:
        self.end_job(normally=False)
        self._atoms, self._alat, self._cell = 1, np.nan, np.full((3, 3), np.nan)
        self._threshold, self._electrons = np.inf, 0.0
        self._unpaired: float | None = None
        self._valences: dict[str, float] = {}
        self._potentials: dict[str, str] = {}  # by label, the element that its pseudopotential names

    @on(r"JOB DONE")
    def _end(self) -> None:
        self.end_job(normally=True)

    @on(r"number of atoms/cell\s*=\s*(\S+)")
    def _count(self, count: str) -> None:
        self._atoms = text.atom_count(count, self.where)

    @on(r"number of electrons\s*=\s*([^\s(]+)(?:\s*\(up:\s*(\S+), down:\s*(\S+)\))?")
    def _electron_count(self, total: str, up: str | None, down: str) -> None:
        self._electrons = self.real(total)
        self._unpaired = round(self.real(up) - self.real(down), 2) if up else None  # tot_magnetization

    @on(r"atomic species\s+valence")
    def _species(self) -> None:
        rows = self.rows(r"[A-Za-z]", r"$")
        self._valences = {row[1][0]: self.columns([row], 1, 1).item() for row in rows}
        self._potentials = {words[0]: element_of("".join(words[3:4])) for _, words in rows}

    @on(r"(?:scf )?convergence threshold\s*=\s*(\S+)")
    def _scf_threshold(self, threshold: str) -> None:
        self._threshold = self.real(threshold)

    @on(r"celldm\(1\)=\s*(\S+)")
    def _lattice_parameter(self, alat: str) -> None:
        self._alat = self.real(alat) * Bohr

    @on(r"crystal axes:")
    def _first_cell(self) -> None:
        self._cell = self._in_brackets(self.rows(r"a\(1\)", 3)) * self._alat

    @on(r"site n\..*positions \((?:alat|a_0) units\)")
    def _first_positions(self) -> None:
        rows = self.rows(NUMBERED, self._atoms)
        positions = self._in_brackets(rows) * self._alat
        self.place(self._elements(rows, 1), positions, self._cell)
        valence = sum(self._valences.get(words[1], np.nan) for _, words in rows)
        self.state = state(valence - self._electrons if np.isfinite(valence) else 0, self._unpaired)

    @on(r"CELL_PARAMETERS\s*\(?(\w+)\s*=?\s*([^\s)]*)")
    def _next_cell(self, unit: str, alat: str) -> None:
        if not self.has_step:  # an echo of the input, or a remark on it
            return
        size = self.real(alat) * Bohr if alat else self._length(unit)
        self._cell = self.columns(self.rows(_NUMBER, 3), 0) * size

    @on(r"ATOMIC_POSITIONS\s*\(?(\w*)")
    def _next_positions(self, unit: str) -> None:
        if not self.has_step:
            return
        rows = self.rows(r"[A-Za-z]", self._atoms)
        places = self.columns(rows, 1)
        positions = places @ self._cell if unit == "crystal" else places * self._length(unit)
        self.place(self._elements(rows, 0), positions, self._cell)
        if any(len(words) == 7 for _, words in rows):
            flags = [words[4:] if len(words) == 7 else ["1"] * 3 for _, words in rows]
            self.step.arrays["move_mask"] = np.array(flags) != "0"

    @on(r"!+\s+total energy\s*=\s*(\S+)")
    def _energy(self, energy: str) -> None:
        self.set_energy(self.real(energy) * Rydberg)  # with smearing, it is the free energy

    @on(r"estimated scf accuracy\s*<\s*(\S+)")
    def _accuracy(self, accuracy: str) -> None:
        """With scf_must_converge off, the last iteration is called converged whatever its accuracy."""
        is_reached = self.real(accuracy) <= 1.1 * self._threshold + 1e-8  # both are printed rounded
        if "forces" not in self.step.arrays:
            self.set_fault(*((None, NOT_CONVERGED) if is_reached else (NOT_CONVERGED, None)))

    @on(r"convergence NOT achieved|Calculation \(EXX\) stopped")
    def _not_converged(self) -> None:
        """At max_seconds a hybrid functional's outer loop stops, and the job ends as usual."""
        self.set_fault(NOT_CONVERGED)

    @on(r"Forces acting on atoms")
    def _forces(self) -> None:
        self.set_column("forces", self.columns(self.rows(r"atom\s", self._atoms), -3) * (Rydberg / Bohr))

    @on(r"total\s+stress")
    def _stress(self) -> None:
        # It has the sign of a pressure. The columns in kbar overflow first.
        rows = [(at, words[:3]) for at, words in self.rows(_NUMBER, 3)]
        self.step.info["stress"] = self.columns(rows, 0) * (-Rydberg / Bohr**3)

    def _length(self, unit: str) -> float:
        if (size := {"": self._alat, "alat": self._alat, "bohr": Bohr, "angstrom": 1.0}.get(unit)) is None:
            raise InputError(f"{self.where}: '{unit}' is no unit of length of pw.x.")
        return size

    def _in_brackets(self, rows: list[text.Line]) -> np.ndarray:
        inner = [(at, " ".join(words).rpartition("(")[2].rstrip(")").split()) for at, words in rows]
        return self.columns(inner, 0)

    def _elements(self, rows: list[text.Line], column: int) -> np.ndarray:
        """A label is a symbol with anything behind it, as in Fe1, Oa, or Os for a surface's oxygen."""
        symbols = []
        for at, words in rows:
            label = "".join(words[column:][:1])
            symbol = element_of(label)[:2].capitalize()
            is_short = symbol not in chemical_symbols or self._potentials.get(label) == symbol[:1]
            symbols.append((at, [symbol[:1] if is_short else symbol]))
        return self.elements(symbols, 0)
