"""CASTEP's .castep.

ASE's reader takes only the last of the jobs that CASTEP appends, leaves the dispersion correction out of
the energy, and does not look at convergence or the state.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from forcefield.data.conventions.units import SIZES, unit_name
from forcefield.data.formats import text
from forcefield.data.formats.codes.output import Output, on
from forcefield.data.formats.codes.steps import NOT_CONVERGED, state
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record
from forcefield.errors import InputError, located

_KINDS = r"((?:(?:Symmetrised|Constrained|Unconstrained) )*)"  # others are parts of the total
_FIXED = "(cons'd)"


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    return _Output(path).records()


class _Output(Output):
    """The cell and the fractional coordinates are each printed only if they change."""

    @on(r"\|.*(?:Welcome to|Materials Studio).*CASTEP")
    def _start(self) -> None:
        self.end_job(normally=False)
        self._cell = np.full((3, 3), np.nan)
        self._numbers, self._fractions = np.zeros(0, int), np.zeros((0, 3))
        self._has_moved, self._spin = False, 0.0

    @on(r"Total time\s*=")
    def _end(self) -> None:
        if self._has_moved and not self.has_step:
            self._catch_up()
        self.end_job(normally=True)

    @on(r"net (charge|spin) +of system\s*:\s*(\S+)")
    def _setting(self, name: str, value: str) -> None:
        if name == "charge":
            self.state |= state(self.real(value))
        else:
            self._spin = self.real(value)

    @on(r"Method: Treating system as non-metallic")
    def _fixed_occupancy(self) -> None:
        """In a metal the spin is only a first guess."""
        self.state |= state(0, self._spin or None)

    @on(r"Real Lattice\((\w+)\)")
    def _lattice(self, unit: str) -> None:
        with located(self.where):
            size = SIZES["length_unit"][unit_name("length_unit", unit)]
        self._cell, self._has_moved = self.columns(self.rows(r"[-\d]", 3), 0) * size, True

    @on(r"x\s+Element\s+Atom\s+Fractional coordinates")
    def _coordinates(self) -> None:
        rows = self.rows(r"x\s+\S+\s+\d", r"x{5}")
        self._numbers, self._fractions, self._has_moved = self.elements(rows, 1), self.columns(rows, 3), True

    def _catch_up(self, same_is_new: bool = True) -> None:
        """Begin a step if a geometry has been printed since the last results."""
        if self._has_moved and len(self._numbers):
            positions = self._fractions @ self._cell
            is_same = self.has_step and np.array_equal(positions, self.step.positions)
            if same_is_new or not (is_same and np.array_equal(self._cell, self.step.cell)):
                self.place(self._numbers, positions, self._cell)
        self._has_moved = False

    @on(r"Calculating total energy with cut-off")
    def _next_cutoff(self) -> None:
        """The correction for a finite basis takes several SCFs, of which the last has the real cutoff."""
        self._catch_up()
        self.set_fault(None, instead_of=NOT_CONVERGED)

    @on(r".{0,12}max\. SCF cycles performed|.{0,12}electronic minimi[sz]ation did not converge")
    def _not_converged(self) -> None:
        self._catch_up()
        if "forces" in self.step.arrays:
            self.repeat(None)
        self.set_fault(NOT_CONVERGED)

    @on(r"(?:Final|Dispersion corrected final) (?:free )?energy[^=]*=\s*(\S+)\s+(\S+)")
    def _energy(self, energy: str, unit: str) -> None:
        """They come in such an order that the last is the one whose gradient the forces are."""
        self._catch_up()
        self.set_energy(self.real(energy) * self.unit("energy", unit))

    @on(rf"\*+ {_KINDS}Forces \*")
    def _forces(self, kinds: str) -> None:
        self._catch_up(same_is_new=False)  # a relaxation prints its last geometry again before the forces
        rows = self.rows(r"\*\s+\S+\s+\d", r"\*[\s*]*$")
        rows = [(at, " ".join(words).replace(f" {_FIXED}", _FIXED).split()) for at, words in rows]
        movable = np.array(
            [[_FIXED not in word for word in [*words[3:], "", "", ""][:3]] for _, words in rows]
        )
        if "forces" not in self.step.arrays or "Constrained" not in kinds:
            bare = [(at, [word.removesuffix(_FIXED) for word in words]) for at, words in rows]
            self.set_column("forces", self._in_our_units("forces", bare, 3))
        if not movable.all():
            self.set_column("move_mask", movable)

    @on(rf"\*+ {_KINDS}Stress Tensor \*")
    def _stress(self, kinds: str) -> None:
        self._catch_up(same_is_new=False)
        stress = self._in_our_units("stress", self.rows(r"\*\s+x\s+[-*\d]", 3), 2)
        if "Constrained" not in kinds:
            self.step.info["stress"] = stress

    @on(r"Atomic Populations \(Mulliken\)")
    def _charges(self) -> None:
        rows = [row for row in self.rows(r"\S+\s+\d+\s", r"={5}") if "dn:" not in row[1]]
        if self.has_step and not self._has_moved and len(rows) == len(self.step.positions):
            self.set_column("charges", self.columns(rows, -2 if "Spin" in self.heading else -1, 1)[:, 0])

    def _in_our_units(self, label: str, rows: list[text.Line], start: int) -> np.ndarray:
        if not (unit := self.heading.partition("components (")[2].partition(")")[0]):
            raise InputError(f"{self.where}: the table above does not state its unit.")
        return self.columns(rows, start) * self.unit(label, unit)
