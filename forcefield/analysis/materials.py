"""A crystal's properties at 0 K, from a model and from a reference. Each relaxes everything by itself."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import BaseCalculator
from ase.eos import EquationOfState
from ase.filters import FrechetCellFilter
from ase.optimize import LBFGS
from ase.phonons import Phonons
from ase.stress import voigt_6_to_full_3x3_strain
from tabulate import tabulate
from tqdm import tqdm

from forcefield.analysis.crystal import Crystal, may_replace, replaced, without
from forcefield.errors import RunError

MOST_PRIMITIVE_ATOMS, MOST_COMPARED = 120, 4  # the second in crystals

_WIDTH, _MOST_ATOMS = 10.0, 250  # Å, of the supercells and the slabs' thickness; and a limit on the first
_FINE, _COARSE = 1e-3, 1e-2  # eV/Å, the force at which the bulk and all else count as relaxed
_MOST_STEPS = 400
_STRAIN = 0.005
_VOLUMES = np.linspace(0.91, 1.09, 7)
_SITES_PER_ELEMENT, _MOST_ANTISITES = 2, 6
_ZERO = "Defects count from as many average atoms of the crystal, so in a compound one may be negative."
_THZ = 1e-12 * units._e / units._hplanck  # per eV

Values = dict[tuple[str, str], float]  # by name and unit


class Row(NamedTuple):
    name: str
    unit: str
    model: float | None
    reference: float | None

    @property
    def difference(self) -> float | None:
        return None if self.model is None or self.reference is None else self.model - self.reference

    def cells(self) -> list[str]:
        """The name and unit, the two values, and their difference as it is and in per cent."""
        digits = {"Å": 4, "eV": 3, "J/m²": 3, "GPa": 1}.get(self.unit, 2)
        values = ["–" if each is None else f"{each:z.{digits}f}" for each in (self.model, self.reference)]
        if self.difference is None or self.reference is None:
            return [f"{self.name}, {self.unit}", *values, "–", ""]
        is_relative = self.unit != "eV" and self.reference > 0.1  # a defect's zero is a convention
        share = f"{self.difference / abs(self.reference):+.1%}" if is_relative else ""
        return [f"{self.name}, {self.unit}", *values, f"{self.difference:+z.{digits}f}", share]


@dataclass
class Properties:
    """From one calculator."""

    values: Values = field(default_factory=dict)
    equation_of_state: np.ndarray | None = None  # [2, points] Å³ and eV per atom, from the lowest
    phonons: np.ndarray | None = None  # [wave vectors, branches] THz, negative where imaginary
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Comparison:
    title: str
    model: Properties
    reference: Properties
    path: tuple[np.ndarray, np.ndarray, list[str]]  # of the phonons: places, and the special ones by name

    @property
    def rows(self) -> list[Row]:
        ours, theirs = self.model.values, self.reference.values
        return [Row(*key, ours.get(key), theirs.get(key)) for key in theirs | ours]

    @property
    def notes(self) -> list[str]:
        sides = {"model": self.model, "reference": self.reference}
        return [f"The {name} gave no {each}" for name, side in sides.items() for each in side.failures]

    def as_mapping(self) -> dict[str, Any]:
        return {"crystal": self.title, "rows": [each._asdict() for each in self.rows], "notes": self.notes}

    def __str__(self) -> str:
        headers, align = [self.title, "model", "reference", "difference", ""], ["left", *["right"] * 4]
        rows = [each.cells() for each in self.rows]
        table = tabulate(rows, headers, disable_numparse=True, colalign=align) if rows else self.title
        is_compound = sum(each.name.startswith("Vacancy") for each in self.rows) > 1
        return "\n".join([table, *[_ZERO] * is_compound, *self.notes])


def compare(crystal: Crystal, model: BaseCalculator, reference: BaseCalculator) -> Comparison:
    path = crystal.primitive.cell.bandpath(npoints=120)
    title = f"{crystal.primitive.get_chemical_formula('metal', empirical=True)} ({crystal.group})"
    sides = [_Measurer(crystal, each, path.kpts).properties() for each in (model, reference)]
    return Comparison(title, sides[0], sides[1], path.get_linear_kpoint_axis())


def relax(
    atoms: Atoms, calculator: BaseCalculator, force: float, steps: int, cell: bool = False
) -> tuple[Atoms, bool]:
    """A copy with that calculator, and whether its forces fell below `force` (eV/Å) within the `steps`."""
    atoms = atoms.copy()
    atoms.calc = calculator
    moved: Any = FrechetCellFilter(atoms) if cell else atoms
    return atoms, bool(LBFGS(moved, logfile=None).run(force, steps))


class _Measurer:
    def __init__(self, crystal: Crystal, calculator: BaseCalculator, wave_vectors: np.ndarray) -> None:
        self._crystal, self._calculator, self._wave_vectors = crystal, calculator, wave_vectors
        self._found, self._energy = Properties(), 0.0  # eV per atom

    def properties(self) -> Properties:
        if self._attempt("relaxed crystal", self._lattice):
            parts = {"equation of state": self._equation_of_state, "elastic constants": self._elastic}
            parts |= {"phonons": self._phonons, **dict(self._defects()), **dict(self._surfaces())}
            for name, measure in tqdm(parts.items(), "Properties", delay=2, leave=False, disable=None):
                self._attempt(name, measure)
        return self._found

    def _attempt(self, name: str, measure: Callable[[], Values]) -> bool:
        try:
            self._found.values |= {key: float(value) for key, value in measure().items()}
        except Exception as error:  # a guard, or anything that a quantum code raises
            self._found.failures.append(f"{name}: {str(error).partition('. ')[0].rstrip('.!')[:300]}.")
            return False
        return True

    def _relaxed(self, atoms: Atoms, force: float, cell: bool = False) -> Atoms:
        atoms, has_converged = relax(atoms, self._calculator, force, _MOST_STEPS, cell)
        if not has_converged:
            raise RunError(f"the relaxation did not end in {_MOST_STEPS} steps")
        return atoms

    def _excess(self, atoms: Atoms) -> float:
        """eV, once relaxed, over as many average atoms of the bulk."""
        return self._relaxed(atoms, _COARSE).get_potential_energy() - len(atoms) * self._energy

    def _lattice(self) -> Values:
        bulk = self._relaxed(self._crystal.conventional, _FINE, cell=True)
        self._energy, self._crystal = bulk.get_potential_energy() / len(bulk), self._crystal.relaxed_to(bulk)
        named = zip("abcαβγ", "ÅÅÅ°°°", bulk.cell.cellpar(), strict=True)
        free = self._crystal.system.parameters
        return {(f"Lattice {name}", unit): value for name, unit, value in named if name in free}

    def _deformed(self, deformation: np.ndarray) -> Atoms:
        atoms = self._crystal.primitive
        atoms.set_cell(atoms.cell.array @ deformation, scale_atoms=True)
        return self._relaxed(atoms, _FINE)

    def _equation_of_state(self) -> Values:
        scaled = (self._deformed(np.eye(3) * each ** (1 / 3)) for each in _VOLUMES)
        points = np.array([[each.get_volume(), each.get_potential_energy()] for each in scaled])
        volumes, energies = points.T / len(self._crystal.in_primitive)
        volume, lowest, modulus = EquationOfState(volumes, energies).fit()
        self._found.equation_of_state = np.array([volumes, energies - lowest])
        return {("Volume", "Å³/atom"): volume, ("Bulk modulus", "GPa"): modulus / units.GPa}

    def _elastic(self) -> Values:
        def stress(strain: np.ndarray) -> np.ndarray:
            return self._deformed(voigt_6_to_full_3x3_strain(strain)).get_stress()

        slopes = np.array([stress(each) - stress(-each) for each in _STRAIN * np.eye(6)]) / (2 * _STRAIN)
        constants = (slopes + slopes.T) / 2 / units.GPa
        wanted = self._crystal.system.elastic
        return {(f"C{each}", "GPa"): constants[each // 10 - 1, each % 10 - 1] for each in wanted}

    def _phonons(self) -> Values:
        repeats = tuple(self._crystal.repeats(_WIDTH, _MOST_ATOMS, primitive=True).tolist())
        with tempfile.TemporaryDirectory() as folder:
            cell = self._crystal.primitive
            phonons = Phonons(
                cell, self._calculator, supercell=repeats, name=folder, use_mean_minimum_images=True
            )
            phonons.run()
            phonons.read()
        self._found.phonons = _THZ * phonons.band_structure(self._wave_vectors, verbose=False)
        exact = np.indices(repeats).reshape(3, -1).T / repeats  # between these, bands can overshoot
        found = _THZ * phonons.band_structure(exact, verbose=False)
        named = {"Highest": found.max(), "Mean": found.mean(), "Lowest": found.min()}
        return {(f"{name} phonon", "THz"): value for name, value in named.items()}

    def _defects(self) -> Iterator[tuple[str, Callable[[], Values]]]:
        bulk = self._crystal.conventional.repeat(self._crystal.repeats(_WIDTH, _MOST_ATOMS))
        firsts = np.sort(np.unique(self._crystal.orbits, return_index=True)[1])
        sites, elements = dict[str, int](), {bulk.symbols[each]: each for each in firsts[::-1]}
        for symbol in reversed(elements):
            own = [each for each in firsts if bulk.symbols[each] == symbol][:_SITES_PER_ELEMENT]
            sites |= {f"{symbol}{count if len(own) > 1 else ''}": at for count, at in enumerate(own, 1)}
        cells = {f"Vacancy of {name}": without(bulk, at) for name, at in sites.items()}
        antisites = [
            (f"Antisite {symbol} on {name}", replaced(bulk, at, by))
            for name, at in sites.items()
            for symbol, by in elements.items()
            if may_replace(bulk.numbers[at], bulk.numbers[by])
        ]
        for name, atoms in (cells | dict(antisites[:_MOST_ANTISITES])).items():
            yield name[0].lower() + name[1:], self._energy_of(name, "eV", atoms, 1.0)

    def _surfaces(self) -> Iterator[tuple[str, Callable[[], Values]]]:
        for face, slab in self._crystal.slabs(1.2 * _WIDTH).items():
            name, scale = f"({''.join(map(str, face))})", 2 * slab.cell.area(2) * units.J / units.m**2
            yield f"surface {name}", self._energy_of(f"Surface {name}", "J/m²", slab, scale)

    def _energy_of(self, name: str, unit: str, atoms: Atoms, scale: float) -> Callable[[], Values]:
        return lambda: {(name, unit): self._excess(atoms) / scale}
