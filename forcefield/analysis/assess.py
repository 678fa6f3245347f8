"""Whether a model is fit for dynamics from given structures."""

import itertools
import math
import os
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from ase import units
from tabulate import tabulate

from forcefield.analysis.bonds import Bonds
from forcefield.analysis.crystal import Crystal
from forcefield.analysis.dynamics import STRIDE, TEMPERATURES, Snapshot, Trajectory, check_cell
from forcefield.analysis.holes import find_holes, scanned_species
from forcefield.analysis.inputs import Inputs
from forcefield.analysis.materials import MOST_COMPARED, MOST_PRIMITIVE_ATOMS, Comparison, compare
from forcefield.analysis.sampling import is_crystal
from forcefield.data.frame import Frame
from forcefield.data.reading import Data
from forcefield.data.structure import frame_of
from forcefield.data.writing import write_frames
from forcefield.errors import InputError, located
from forcefield.integrations.ase import Calculator
from forcefield.integrations.calculators import Reference, as_calculator
from forcefield.model.loading import ModelLike, as_potential
from forcefield.storage.files import write_text
from forcefield.storage.schema import convert

MOST_ATOMS = 20_000

_TRAJECTORIES, _MOST_STRUCTURES = 4, 16
_FEWEST_STEPS, _MOST_STEPS = 200, 8000  # of one trajectory
_WIDTH = 7.0  # Å, to which a crystal is repeated
_THERMOSTAT = 0.75  # the fraction of a trajectory that has one
# An uncertainty above both this fraction of the forces' root mean square and this floor is extrapolation.
_UNCERTAIN_FRACTION, _UNCERTAIN_FLOOR = 0.25, 0.05  # the floor in eV/Å
_MOST_EXTRAPOLATION = 0.02  # of the atoms, over time
_MOST_DRIFT = 0.05  # of kT per atom, between the halves of the part without a thermostat


@dataclass
class Measurements:
    """Of one trajectory."""

    structure: str
    picoseconds: float = 0.0
    exploded: bool = False
    broken_bonds: int = 0  # the most at one time
    extrapolating: float | None = None  # the fraction of the atoms, over time
    uncertainty: float | None = None  # eV/Å, the median
    drift: float | None = None  # meV per atom and ps

    def row(self) -> dict[str, Any]:
        return {
            "ps": self.picoseconds,
            "uncertainty, meV/Å": self.uncertainty and 1000 * self.uncertainty,
            "extrapolating": self.extrapolating,
            "broken bonds": self.broken_bonds,
            "drift, meV/atom/ps": self.drift,
            "from": self.structure,
        }


@dataclass
class Assessment:
    temperature: float  # K
    pairs: int  # of elements
    holes: int = 0
    trajectories: list[Measurements] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # why the model is unfit
    notes: list[str] = field(default_factory=list)
    offending: list[Frame] = field(default_factory=list)  # one for each reason, to be labelled
    properties: list[Comparison] = field(default_factory=list)  # of each crystal, beside a reference's

    @property
    def fit(self) -> bool:
        return not self.reasons

    def reject(self, frame: Frame, reason: str) -> None:
        self.reasons.append(reason)
        bare = replace(frame, energy=None, forces=None, stress=None, arrays={}, info={"reason": reason})
        self.offending.append(bare)

    def as_mapping(self) -> dict[str, Any]:
        """Plain values, so without the offending frames."""
        properties = [each.as_mapping() for each in self.properties]
        return {
            "fit": self.fit,
            **asdict(replace(self, offending=[], properties=[])),
            "properties": properties,
        }

    def __str__(self) -> str:
        rows, formats = [each.row() for each in self.trajectories], ["", ".2f", ".3g", ".1%", "", ".3g"]
        table = tabulate(rows, "keys", floatfmt=formats, missingval="-", showindex=True)
        measured = f"Holes in {self.pairs} pairs of elements: {self.holes}\n\n{table}\n"
        verdict = f"{'Fit' if self.fit else 'Unfit'} for dynamics at {self.temperature:g} K."
        tables = [f"{each}\n" for each in self.properties]
        return "\n".join([*tables, measured, *self.notes, verdict, *(f"- {each}" for each in self.reasons)])


def assess(
    model: ModelLike,
    data: Data,
    temperature: float = 500,
    *,
    seconds: float = 40,
    seed: int = 0,
    output: str | os.PathLike[str] | None = None,
    reference: Reference | None = None,
    report: str | os.PathLike[str] | None = None,
    dispersion: str | None = None,
    device: str = "auto",
    **options: Any,
) -> Assessment:
    """Scan each pair of elements for holes, and run dynamics from `data` at `temperature` (K) for `seconds`.

    If the model is unfit, `output` gets the offending frames. With a `reference`, the properties of the
    crystals are compared with its own, also on the HTML page `report`. The `options` are the reader's.
    """
    inputs = Inputs(assess, model, data, options)
    path = None if output is None else inputs.output_for_labelling(output)
    temperature = convert(temperature, float, "temperature", TEMPERATURES)
    page, seconds = inputs.page(report), convert(seconds, float, "seconds", (0, 1e6))
    if page and reference is None:
        raise InputError("report must be left out without a reference, whose properties it shows.")
    deadline = time.monotonic() + seconds
    rng = np.random.default_rng(convert(seed, int, "seed", (0, 2**63 - 1)))
    potential = as_potential(model, device=device, dispersion=dispersion)
    if not potential.is_pretrained:
        potential.require_uncertainty()
    frames, given = _draw(inputs.frames(), rng)
    other = None if reference is None else as_calculator(reference, device, potential.dispersion)
    crystals = _crystals(frames) if other else {}
    frames = [_widened(each) if at in crystals else each for at, each in enumerate(frames)]
    graphs = [*map(potential.prepare, frames)]
    for frame in frames:
        check_cell(frame, potential.cutoff)

    assessment = Assessment(temperature, math.comb(len(scanned_species(potential, graphs)) + 1, 2))
    if potential.is_pretrained:
        assessment.notes.append("A pretrained model has no uncertainty, so extrapolation is not measured.")
    if given > len(frames):
        assessment.notes.append(f"{len(frames)} of the {given} structures were drawn at random.")
    for hole in find_holes(potential, graphs):
        assessment.holes += 1
        place = f"{hole.pair} has a hole of {hole.depth:.3g} eV at {hole.distance:.2f} Å"
        assessment.reject(hole.frame, f"{place}, in {hole.frame.origin}.")
    calculator = Calculator(potential, device=device, max_uncertainty=None, relative_energies=True)
    count = max(_TRAJECTORIES, len(frames))
    for number, frame in zip(range(count), itertools.cycle(frames)):
        if number >= _TRAJECTORIES and time.monotonic() > deadline and seconds:
            assessment.notes.append(f"The time sufficed for only {number} structures. Raise --seconds.")
            break
        trajectory = Trajectory(frame.to_atoms(), calculator, temperature, rng)
        _Monitor(assessment, frame, trajectory).follow((deadline - time.monotonic()) / (count - number))
    if path and not assessment.fit:
        write_frames(path, assessment.offending)
    if other:
        guarded = as_calculator(potential, device)
        assessment.properties = [compare(each, guarded, other) for each in crystals.values()]
    if page:
        from forcefield.analysis.report import properties_page  # matplotlib takes a while to import

        title = Path(model).name if isinstance(model, str | os.PathLike) else "A model"
        write_text(page, properties_page(title, assessment.properties))
    return assessment


def _crystals(frames: list[Frame]) -> dict[int, Crystal]:
    """By their numbers, the first few that differ in formula or symmetry."""
    found: dict[tuple[str, str], tuple[int, Crystal]] = {}
    for number, frame in enumerate(frames):
        if is_crystal(frame) and len(found) < MOST_COMPARED:
            with located(frame.origin):
                crystal = Crystal.of(frame.to_atoms())
            if len(crystal.in_primitive) <= MOST_PRIMITIVE_ATOMS:
                found.setdefault((crystal.primitive.get_chemical_formula(), crystal.group), (number, crystal))
    if not found:
        raise InputError(
            "reference must be left out, as no structure is a crystal with up to "
            f"{MOST_PRIMITIVE_ATOMS} atoms in its primitive cell."
        )
    return dict(found.values())


def _widened(frame: Frame) -> Frame:
    """A unit cell shows few of the crystal's motions."""
    atoms = frame.to_atoms()
    counts = np.ceil(_WIDTH * np.linalg.norm(atoms.cell.reciprocal(), axis=1)).astype(int)
    return frame_of(atoms.repeat(counts), frame.origin)


def _draw(frames: Iterable[Frame], rng: np.random.Generator) -> tuple[list[Frame], int]:
    """An even sample of the `frames` that are not free atoms, and how many those were."""
    drawn, count = [], 0
    for frame in (each for each in frames if not each.is_isolated_atom):
        if len(frame.numbers) > MOST_ATOMS:
            raise InputError(f"{frame.origin} has more than {MOST_ATOMS} atoms. Assess a smaller cell.")
        count += 1
        if count <= _MOST_STRUCTURES:
            drawn.append(frame)
        elif (place := rng.integers(count)) < _MOST_STRUCTURES:
            drawn[place] = frame
    if not drawn:
        raise InputError("The input has only free atoms. Give a molecule or a crystal.")
    return drawn, count


class _Monitor:
    """Adds one trajectory's measurements and faults to an assessment."""

    def __init__(self, assessment: Assessment, start: Frame, trajectory: Trajectory) -> None:
        self._assessment, self._trajectory = assessment, trajectory
        self._name = f"Trajectory {len(assessment.trajectories)}"
        self._found = Measurements(start.origin)
        assessment.trajectories.append(self._found)
        self._last = self._most_uncertain = trajectory.snapshot()
        self._bonds = Bonds(self._last.atoms)
        self._first_break: Snapshot | None = None
        self._broken_atoms: set[int] = set()
        self._uncertainties, self._squared_forces = [self._last.uncertainty], [np.mean(self._last.forces**2)]

    def follow(self, seconds: float) -> None:
        began = time.monotonic()
        self._run(began + _THERMOSTAT * seconds, _THERMOSTAT)
        self._trajectory.drop_thermostat()
        energies = [] if self._found.exploded else self._run(began + seconds, 1 - _THERMOSTAT)
        self._found.picoseconds = self._last.picoseconds
        if self._found.exploded:
            self._reject(self._last, f"exploded after {self._last.picoseconds:.3g} ps")
        else:
            self._judge_drift(np.array(energies))
        self._judge_bonds(self._judge_uncertainty() if self._trajectory.has_uncertainty else None)

    def _judge_uncertainty(self) -> np.ndarray:
        """Gives [snapshots, atoms] bool, where it is too high."""
        uncertainties, forces = np.array(self._uncertainties), np.sqrt(self._squared_forces)
        limits = np.maximum(_UNCERTAIN_FRACTION * np.maximum(forces, np.median(forces)), _UNCERTAIN_FLOOR)
        is_uncertain, median = uncertainties > limits[:, None], float(np.median(uncertainties))
        self._found.uncertainty = median if math.isfinite(median) else None
        self._found.extrapolating = fraction = float(is_uncertain.mean())
        if fraction > _MOST_EXTRAPOLATION:
            reason = f"{fraction:.0%} of its forces are uncertain by more than {limits.min():.2g} eV/Å"
            self._reject(self._most_uncertain, f"extrapolates: {reason}")
        return is_uncertain

    def _run(self, deadline: float, fraction: float) -> list[tuple[float, float]]:
        """Returns the time and the total energy of each snapshot."""
        energies = []
        for steps in range(0, round(fraction * _MOST_STEPS), STRIDE):
            if steps >= fraction * _FEWEST_STEPS and time.monotonic() > deadline:
                break
            if (snapshot := self._trajectory.advance()) is None:
                self._found.exploded = True
                break
            self._note(snapshot)
            energies.append((snapshot.picoseconds, snapshot.energy))
        return energies

    def _note(self, snapshot: Snapshot) -> None:
        self._last = snapshot
        self._uncertainties.append(snapshot.uncertainty)
        self._squared_forces.append(np.mean(snapshot.forces**2))
        if snapshot.uncertainty.max() > self._most_uncertain.uncertainty.max():
            self._most_uncertain = snapshot
        if broken := self._bonds.broken(snapshot.atoms):
            self._found.broken_bonds = max(self._found.broken_bonds, len(broken))
            self._first_break = self._first_break or snapshot
            self._broken_atoms |= {atom for pair in broken for atom in pair}

    def _judge_drift(self, energies: np.ndarray) -> None:
        early, late = (half.mean(axis=0) for half in np.array_split(energies, 2))
        picoseconds, change = (late - early) / [1, len(self._last.atoms)]
        self._found.drift = float(1000 * change / picoseconds)
        if abs(change) > _MOST_DRIFT * units.kB * self._assessment.temperature:
            self._reject(self._last, f"drifts in energy by {self._found.drift:.3g} meV per atom and ps")

    def _judge_bonds(self, is_uncertain: np.ndarray | None) -> None:
        """`is_uncertain` is [snapshots, atoms]. A model may have been trained on a reaction."""
        if snapshot := self._first_break:
            atoms, when = snapshot.atoms, f"after {snapshot.picoseconds:.3g} ps"
            first, second = (f"{atom} ({atoms.symbols[atom]})" for atom in self._bonds.broken(atoms)[0])
            event = f"breaks the bond between atoms {first} and {second} {when}"
            if is_uncertain is None:
                self._assessment.notes.append(f"{self._name} {event}. Check that this can happen.")
            elif is_uncertain[:, [*self._broken_atoms]].any():
                self._reject(snapshot, event)
            else:
                self._assessment.notes.append(f"{self._name} {event}, but the model is confident there.")

    def _reject(self, snapshot: Snapshot, reason: str) -> None:
        self._assessment.reject(frame_of(snapshot.atoms, self._name), f"{self._name} {reason}.")
