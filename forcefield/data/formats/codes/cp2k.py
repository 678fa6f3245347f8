"""CP2K's output, which prints only the first geometry of a run."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase.geometry import cellpar_to_cell

from forcefield.data.formats.codes.output import NUMBERED, Output, on
from forcefield.data.formats.codes.steps import GHOSTS, NO_GEOMETRY, NOT_CONVERGED, Step, sound_records
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record
from forcefield.errors import InputError

_ROUNDING = 1e-3  # Å; of the printed cell vectors
_ELECTRONS = r"Number of electrons:\s*(\d+)"


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    def steps() -> Iterator[Step]:
        for step in Log(path).steps():
            if "later" in step.info:
                step.fault = f"{NO_GEOMETRY} (give the file PROJECT-pos-1.xyz instead)"
            elif not step.positions.size:
                raise InputError(f"{path} does not print the coordinates. They need PRINT_LEVEL MEDIUM.")
            yield step

    return sound_records(path, steps())


class Log(Output):
    """A step after a job's first has the key `later`, and that first geometry."""

    has_moving_cell = False

    @on(r"CP2K\| version")
    def _start(self) -> None:
        self.end_job(normally=False)
        self._vectors, self._parameters = np.zeros((3, 3)), np.zeros(6)
        self._pbc = np.ones(3, bool)
        self._numbers, self._positions = np.zeros(0, int), np.zeros((0, 3))
        self._is_later = self._has_ghosts = False
        self._electrons: dict[str, float] = {}  # by spin, at the job's start

    @on(r"[* ]*PROGRAM ENDED AT")
    def _end(self) -> None:
        self.end_job(normally=True)

    @on(r"GLOBAL\| Run type\s+CELL_OPT|MD\w*\| Ensemble [Tt]ype\s+(?:NP|MSST)")
    def _moving_cell(self) -> None:
        self.has_moving_cell = True

    @on(r"CELL\| Vector ([abc]) \[angstrom\]:(.*)\|[abc]\| =(.*)")
    def _vector(self, name: str, vector: str, length: str) -> None:
        axis = "abc".index(name)
        self._vectors[axis], self._parameters[axis] = self.reals(vector, 3), self.real(length)

    @on(r"CELL\| Angle .*(alpha|beta|gamma)\s*\[degree\]:(.*)")
    def _angle(self, name: str, angle: str) -> None:
        self._parameters[3 + ["alpha", "beta", "gamma"].index(name)] = self.real(angle)

    @on(r"(?:CELL|POISSON)\| Periodicity\s+(\w+)")
    def _periodicity(self, axes: str) -> None:
        self._pbc = np.array([axis in axes for axis in "XYZ"])

    @on(r"DFT\| (Charge|Multiplicity)\s+(\S+)\s*$")
    def _setting(self, name: str, value: str) -> None:
        self.state["charge" if name == "Charge" else "spin"] = self.real(value)

    @on(r"Total charge density (?:on r-space grids|\(r-space\)):\s*(\S+)")
    def _net_charge(self, charge: str) -> None:
        """PRINT_LEVEL LOW does not print the settings."""
        self.state.setdefault("charge", np.round(self.real(charge)).item() + 0)

    @on(r"Spin ([12])\s*$")
    def _spin_channel(self, spin: str) -> None:
        if spin not in self._electrons and (count := re.match(_ELECTRONS, self.line() or self.line())):
            self._electrons[spin] = int(count[1])
            if len(self._electrons) == 2:
                self.state.setdefault("spin", abs(self._electrons["1"] - self._electrons["2"]) + 1)

    @on(r"Electronic entropic energy")
    def _smearing(self) -> None:
        if self._pbc.any():  # the moment is then free
            self.state.pop("spin", None)

    @on(r"MODULE QUICKSTEP:\s+ATOMIC COORDINATES IN (?i:angstrom)")
    def _coordinates(self) -> None:
        rows = self.rows(NUMBERED, r"$")
        self._numbers, self._positions = self.elements(rows, 2), self.columns(rows, 4)
        self._has_ghosts, self._is_later = not self.columns(rows, 7, 1).all(), False

    def _open_step(self) -> None:
        if self.has_step and "energy" not in self.step.info:
            return
        # The lengths and angles have more decimals than the vectors, but do not give the orientation.
        exact = cellpar_to_cell(self._parameters) if (self._parameters > 0).all() else self._vectors
        cell = exact if np.abs(exact - self._vectors).max() < _ROUNDING else self._vectors
        self.place(self._numbers, self._positions, cell.copy())
        self.step.pbc, self.step.info = self._pbc, {"later": True} if self._is_later else {}
        self.step.fault, self._is_later = GHOSTS if self._has_ghosts else None, True

    @on(r"\*+ SCF run converged")
    def _converged(self) -> None:
        self._open_step()
        self.set_fault(None, instead_of=NOT_CONVERGED)

    @on(r"\*+ .*SCF run NOT converged|Leaving inner SCF loop|outer SCF loop FAILED")
    def _not_converged(self) -> None:
        self._open_step()
        self.set_fault(NOT_CONVERGED)

    @on(r"ENERGY\| Total FORCE_EVAL .* energy [\[(](\S+)[\])]:?\s*(\S+)")
    def _energy(self, unit: str, energy: str) -> None:
        self._open_step()
        self.set_energy(self.real(energy) * self.unit("energy", unit.replace("a.u.", "Hartree")))

    @on(r"ATOMIC FORCES in \[(\S+)\]|FORCES\| Atomic forces \[(\S+)\]")
    def _forces(self, old_unit: str | None, unit: str) -> None:
        rows = self.rows(r"(?:FORCES\|\s+)?\d+\s", r"SUM OF|FORCES\| Sum")
        size = self.unit("forces", re.sub(r"^a\.u\.$", "Hartree/Bohr", old_unit or unit))
        forces = self.columns(rows, 3 if old_unit else 2) * size
        if self.step.positions.size:
            self.set_column("forces", forces)
        else:  # PRINT_LEVEL LOW, which serves a trajectory
            self.step.arrays["forces"] = forces

    @on(r"(?:STRESS TENSOR|STRESS\| (?:Analytical|Numerical) stress tensor) \[(\S+)\]")
    def _stress(self, unit: str) -> None:
        rows = self.rows(r"(?:STRESS\|\s+)?[xX]\s+[-*\d]", 3)
        self.step.info["stress"] = self.columns(rows, -3) * -self.unit("stress", unit)  # from a pressure
