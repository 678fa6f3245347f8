"""ORCA's output. ASE's reader lacks the state, merges jobs, and misses most signs of a failed SCF."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase.units import Bohr, Hartree

from forcefield.data.formats.codes.output import NUMBERED, Output, on
from forcefield.data.formats.codes.steps import GHOSTS, NOT_CONVERGED
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record

_DUMMIES = ("XX", "X", "DA")
_GRADIENT_ROW = r"\d+(?:\s+\S+\s*)?:"


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    return _Output(path).records()


class _Output(Output):
    @on(r"\* O +R +C +A \*")
    def _start(self) -> None:
        self.end_job(normally=False)
        self._typed: list[dict[str, float]] = []  # the state of each job of the input
        self._is_atom = np.zeros(0, bool)  # of each row of the coordinates
        self._has_gradient = self._has_point_charges = False
        self._origin: np.ndarray | None = None  # of the dipole

    @on(r"\*+ORCA TERMINATED NORMALLY")
    def _end(self) -> None:
        self.end_job(normally=True)

    @on(r"\|\s*\d+>\s*\*\s*(?i:xyz|int|gzmt|pdb)\w*\s+([-+]?\d+)\s+(\d+)")
    def _typed_state(self, charge: str, multiplicity: str) -> None:
        """For methods that print no 'General Settings', such as xTB."""
        self._typed.append({"charge": int(charge), "spin": int(multiplicity)})
        self.state = dict(self._typed[0])

    @on(r"\|\s*\d+>\s*%\s*(?i:pointcharges)")
    def _file_of_point_charges(self) -> None:
        self._has_point_charges = True

    @on(r"\$+\s+JOB NUMBER\s+(\d+)")
    def _next_job(self, number: str) -> None:
        self.end_job(normally=True)
        self.state = dict(self._typed[int(number) - 1]) if int(number) <= len(self._typed) else {}

    @on(r"(?:Total Charge\s+(Charge)|Multiplicity\s+Mult)\s+\.{3,}\s*(\S+)")
    def _setting(self, is_charge: str | None, value: str) -> None:
        if self.has_step and "energy" in self.step.info:  # another state at the same geometry
            self.repeat(GHOSTS if self.step.fault == GHOSTS else None)
            self._has_gradient = False
        self.state["charge" if is_charge else "spin"] = self.real(value)

    @on(r"CARTESIAN COORDINATES \(ANGSTROEM\)")
    def _geometry(self) -> None:
        rows = self.rows(r"[A-Za-z]", r"$")
        self._is_atom = np.array([words[0].upper() not in _DUMMIES for _, words in rows])
        real = [row for row in rows if row[1][0].upper() not in _DUMMIES]
        atoms = [row for row in real if row[1][0] != "Q" and ":" not in "".join(row[1][:2])]
        self.place(self.elements(atoms, 0), self.columns(atoms, -3))
        self._has_gradient, self._origin = False, None
        if len(atoms) < len(real) or self._has_point_charges:
            self.step.fault = GHOSTS

    @on(r"CARTESIAN COORDINATES \(A\.U\.\)")
    def _nuclei(self) -> None:
        rows = self.rows(NUMBERED, r"$|\*|>")
        if any(words[2:3] == ["0.0000"] and words[1].upper() not in _DUMMIES for _, words in rows):
            self.step.fault = GHOSTS

    @on(r"\*\s+SCF (NOT )?CONVERGED AFTER")
    def _scf(self, failed: str | None) -> None:
        self.set_fault(*((NOT_CONVERGED, None) if failed else (None, NOT_CONVERGED)))

    @on(r"(?:-+ )?The .*iterations have NOT converged|This wavefunction IS NOT (?:FULLY )?CONVERGED")
    def _not_converged(self) -> None:
        self.set_fault(NOT_CONVERGED)

    @on(r"FINAL SINGLE POINT ENERGY\s+(\(\S+\))?\s*(\S+)(.*)")
    def _energy(self, layers: str | None, energy: str, remark: str) -> None:
        self.set_energy(self.real(energy) * Hartree)
        if layers:
            self.set_fault("the energy is that of several layers, as in QM/MM")
        if "converged" in remark.lower():  # "(SCF not fully converged!)"
            self.set_fault(NOT_CONVERGED)

    @on(r"(CARTESIAN GRADIENT)|The final MP2 gradient")
    def _gradient(self, is_total: str | None) -> None:
        rows = self.rows(_GRADIENT_ROW, r"(?!\d)")
        if self._has_gradient or self.step.fault:  # those of further excited states follow the first
            return
        forces = self.columns(rows, -3) * (-Hartree / Bohr)
        self.set_column("forces", forces[self._is_atom] if len(rows) == len(self._is_atom) else forces)
        self._has_gradient = bool(is_total)
        if "CONSTRAINED" in self.heading:
            self.step.arrays["move_mask"] = self.step.arrays["forces"] != 0

    @on(r"The origin for moment calculation is .*=\s*\((.*)\)")
    def _dipole_origin(self, words: str) -> None:
        self._origin = self.reals(words.replace(",", " "), 3)

    @on(r"Total Dipole Moment\s*:(.*)")
    def _dipole(self, words: str) -> None:
        charge = self.state.get("charge", 0)
        if self._origin is not None or not charge:  # an ion's depends on the origin
            shift = 0 if self._origin is None else charge * self._origin
            self.step.info["dipole"] = (self.reals(words, 3) + shift) * Bohr
