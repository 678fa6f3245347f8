"""Gaussian's log.

ASE's reader stops after the first job, does not look at convergence or the state, and mixes the
orientations. Gaussian prints the forces in the input orientation, and the dipole in the standard one.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols
from ase.units import Bohr, Debye, Hartree

from forcefield.data.formats.codes.output import NUMBERED, Output, on
from forcefield.data.formats.codes.steps import GHOSTS, NOT_CONVERGED
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record
from forcefield.errors import InputError

_CELL_VECTOR, _GHOST_TYPE = -2, "1000"  # in place of an atomic number, and of an atomic type
_SAME_PLACE = 1e-3  # Å
_NO_ORIENTATION = "the input orientation, which the forces are in, is not printed (use Geom=PrintInputOrient)"


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    return _Log(path).records()


class _Log(Output):
    @on(r"Entering Gaussian System|Error termination")
    def _start(self, normally: bool = False) -> None:
        self.end_job(normally)
        self._echo: np.ndarray | None = None  # the positions of the input, if it is Cartesian
        self._frozen: list[bool] = []
        self._standard: np.ndarray | None = None  # this step's positions in the standard orientation
        self._is_in_input_axes = self._forces_are_standard = self._scf_failed = self._any_failed = False
        self._excited: float | None = None

    @on(r"Normal termination")
    def _end(self) -> None:
        self._start(normally=True)

    @on(r"Charge =\s*(\S+)\s+Multiplicity =\s*(\S+)")
    def _molecule(self, charge: str, multiplicity: str) -> None:
        if self.has_step and self.state:  # that of a fragment
            return
        # The whole system comes before its fragments or layers.
        self.state = {"charge": self.real(charge), "spin": self.real(multiplicity)}
        atoms = []
        while (line := self.line()) and not re.match(r"Recover conn|.*orientation:|-{5}", line):
            if not re.match(r"Charge =|Redundant|Z-Matrix|X\W|Tv\W", line):
                atoms.append(line.replace(",", " ").split())
        with suppress(ValueError):  # a Z-matrix
            self._echo = np.array([words[-3:] for words in atoms], dtype=float).reshape(len(atoms), 3)
            self._frozen = [words[1:-3] == ["-1"] for words in atoms]
        if match := re.match(r"(\S+) orientation:", line):
            self._geometry(match[1])

    @on(r"(Input|Z-Matrix|Standard) orientation:")
    def _geometry(self, orientation: str) -> None:
        rows = self.rows(NUMBERED, r"-{5}")
        numbers, places = self.columns(rows, 1, 1)[:, 0], self.columns(rows, -3)
        if not np.isin(numbers, np.arange(_CELL_VECTOR, len(chemical_symbols))).all():
            raise InputError(f"{self.where}: the table above has a damaged atomic number.")
        positions, is_standard = places[numbers > 0], orientation == "Standard"  # dummy atoms have -1
        self._standard = positions if is_standard else None
        is_open = self.has_step and not (self.step.has_results or self.step.fault == NOT_CONVERGED)
        if is_standard and is_open and self._is_in_input_axes and _fit(positions, self.step.positions):
            return
        self._is_in_input_axes = not is_standard
        if is_standard and self._echo is not None and (fit := _fit(positions, self._echo)):
            positions, self._is_in_input_axes = positions @ fit[0] + fit[1], True
        self._echo = None  # it tells nothing of the axes of later steps
        vectors = places[numbers == _CELL_VECTOR][:3]
        self.place(
            numbers[numbers > 0].astype(int), positions, np.pad(vectors, ((0, 3 - len(vectors)), (0, 0)))
        )
        self._excited, self._any_failed = None, False
        if not numbers.all() or any(words[2] == _GHOST_TYPE for _, words in rows):
            self.step.fault = GHOSTS

    @on(r"Self energy of the charges")
    def _point_charges(self) -> None:
        self.step.fault = GHOSTS

    @on(r">+ Convergence criterion not met|Convergence failure")
    def _not_converged(self) -> None:
        self._scf_failed = self._any_failed = True
        self.set_fault(NOT_CONVERGED)

    @on(r"SCF Done:[^=]*=\s*(\S+)")
    def _scf(self, energy: str) -> None:
        self.set_energy(self.real(energy) * Hartree)
        if not self._scf_failed:  # SCF=XQC tries again
            self.set_fault(None, instead_of=NOT_CONVERGED)
        self._scf_failed = False

    @on(
        r"(?:E2(?:\(\S+\))? ?=.* E\S+ ?|E3 ?=.*EUMP3|E4\(\w+\) ?=.*UMP4\(\w+\)|DEMP5 =.*MP5 "
        r"|(?:CCSD|QCISD)\(T\)"
        r"|Wavefunction amplitudes converged\. E\(Corr\)|DE\(Corr\) ?=.*E\(CORR\)|Energy(?==.*NIter)"
        r"|DE\(CI\)=.* E\(CI\)|Recovered energy)=\s*(\S+)"
    )
    def _other_energy(self, energy: str) -> None:
        """That of a correlated, semi-empirical or external method. The highest order comes last."""
        self.set_energy(self.real(energy) * Hartree)

    @on(r"(?:ONIOM: extrapolated|Counterpoise:? corrected) energy =\s*(\S+)")
    def _combined_energy(self, energy: str) -> None:
        self.step.info = {"energy": self.real(energy) * Hartree}  # the dipole and charges were a part's
        self.step.arrays.pop("charges", None)
        if self._any_failed:
            self.set_fault(NOT_CONVERGED)

    @on(r"Total Energy, E\((?:TD|CIS)\S*\) =\s*(\S+)")
    def _excited_energy(self, energy: str) -> None:
        self._excited = self.real(energy) * Hartree

    @on(r"Original coordinates restored")
    def _finite_differences(self) -> None:
        self.set_fault("the last energy is that of a displaced geometry")

    @on(
        r"(?:Mulliken (?:atomic )?charges(?: and spin densities)?:"
        r"|Lowdin Atomic Charges:|Hirshfeld charges, spin)"
    )
    def _charges(self) -> None:
        if self.has_step and not self.step.fault:
            rows = self.rows(r"\d+\s+[A-Za-z]", len(self.step.positions))
            self.set_column("charges", self.columns(rows, 2, 1)[:, 0])

    @on(r"Dipole moment \(field-independent basis, Debye\)")
    def _dipole(self) -> None:
        dipole = self.reals(" ".join(re.split(r"[XYZ]=|Tot=", self.line())[1:4]), 3) * Debye
        if self._standard is None:
            self.step.info["dipole"] = dipole
        elif fit := _fit(self._standard, self.step.positions):  # an ion's depends on the origin
            self.step.info["dipole"] = dipole @ fit[0] + self.state.get("charge", 0) * fit[1]

    @on(r"Forces in standard orientation")
    def _standard_forces_follow(self) -> None:
        self._forces_are_standard = True

    @on(r"Center\s+Atomic\s+Forces \(Hartrees/Bohr\)")
    def _forces(self) -> None:
        rows = [row for row in self.rows(NUMBERED, r"-{5}") if not {"-1", "-2"} & {*row[1][:2]}]
        are_standard, self._forces_are_standard = self._forces_are_standard, False
        if are_standard == self._is_in_input_axes:  # in other axes than the positions
            if not are_standard and "forces" not in self.step.arrays:
                self.set_fault(_NO_ORIENTATION)
            return
        if self.step.fault != GHOSTS:
            self.set_column("forces", self.columns(rows, -3) * (Hartree / Bohr))
        if self._excited is not None:  # the forces are that state's, and the other results the ground state's
            self.step.info = {"energy": self._excited}
            self.step.arrays.pop("charges", None)
        if any(self._frozen) and len(self._frozen) == len(rows):
            self.step.arrays["move_mask"] = ~np.array(self._frozen)


def _fit(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The rotation [3, 3] and shift [3] with source @ rotation + shift = target [atoms, 3], if any."""
    if source.shape != target.shape or not (source.size and np.isfinite([source, target]).all()):
        return None
    left, _, right = np.linalg.svd((source - source.mean(axis=0)).T @ (target - target.mean(axis=0)))
    rotation = (left * [1, 1, np.linalg.det(left @ right)]) @ right
    shift = target.mean(axis=0) - source.mean(axis=0) @ rotation
    return (rotation, shift) if np.abs(source @ rotation + shift - target).max() < _SAME_PLACE else None
