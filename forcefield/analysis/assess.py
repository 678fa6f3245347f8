"""Whether a model is fit for dynamics from given structures. docs/trust.md gives the criteria."""

import dataclasses
import itertools
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from ase import units

from forcefield.analysis.bonds import Bonds
from forcefield.analysis.dynamics import STRIDE, Snapshot, Trajectory, check_cell
from forcefield.analysis.holes import find_holes
from forcefield.data.batch import Graph
from forcefield.data.frame import Frame
from forcefield.data.structure import frame_of
from forcefield.errors import InputError
from forcefield.integrations.ase import Calculator
from forcefield.model.device import chosen_device
from forcefield.model.loading import load
from forcefield.model.potential import Potential

MOST_ATOMS = 20_000

_TRAJECTORIES, _MOST_STRUCTURES = 4, 16
_FEWEST_STEPS, _MOST_STEPS = 200, 8000  # of one trajectory
_THERMOSTAT_SHARE = 0.75
_DOUBT_SHARE, _LEAST_DOUBT = 0.25, 0.05  # of the forces' root mean square, and eV/Å: extrapolation lies above
_MOST_EXTRAPOLATION = 0.02  # of the atoms, over time
_MOST_DRIFT = 0.05  # of kT per atom, between the halves of the part without a thermostat


@dataclass
class Measurements:
    """Of one trajectory."""

    structure: str
    picoseconds: float = 0.0
    exploded: bool = False
    broken_bonds: int = 0  # the most at one time
    extrapolating: float = 0.0  # the share of the atoms, over time
    uncertainty: float | None = None  # eV/Å, the median
    drift: float | None = None  # meV per atom and ps


@dataclass
class Assessment:
    temperature: float  # K
    pairs: int  # of elements
    holes: int = 0
    trajectories: list[Measurements] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # why the model is unfit
    notes: list[str] = field(default_factory=list)
    offending: list[Frame] = field(default_factory=list)

    def object_to(self, frame: Frame, reason: str) -> None:
        self.reasons.append(reason)
        bare = dataclasses.replace(frame, energy=None, forces=None, stress=None, arrays={})
        self.offending.append(dataclasses.replace(bare, info={"reason": reason}))


def assess(
    model: Path, frames: Iterable[Frame], temperature: float, seconds: float, seed: int, device: str = "auto"
) -> Assessment:
    """The trajectories share what the scans leave of `seconds`."""
    deadline, potential, rng = (
        time.monotonic() + seconds,
        load(model).to(chosen_device(device)),
        np.random.default_rng(seed),
    )
    potential.require_uncertainty()
    structures, given = _draw(potential, frames, rng)
    for each in structures:
        check_cell(each.frame, potential.cutoff)
    assessment = Assessment(temperature, math.comb(len(potential.elements) + 1, 2))
    if given > len(structures):
        assessment.notes.append(f"{len(structures)} of the {given} structures were drawn at random.")
    for hole in find_holes(potential, structures):
        assessment.holes += 1
        place = f"{hole.pair} has a hole of {hole.depth:.3g} eV at {hole.distance:.2f} Å"
        assessment.object_to(hole.frame, f"{place}, in {hole.frame.origin}.")
    calculator = Calculator(potential, device=device, relative_energies=True)
    count = max(_TRAJECTORIES, len(structures))
    for number, frame in zip(range(count), itertools.cycle(each.frame for each in structures)):
        if number >= _TRAJECTORIES and time.monotonic() > deadline and seconds:
            assessment.notes.append(f"The time sufficed for only {number} structures. Raise --seconds.")
            break
        trajectory = Trajectory(frame.to_atoms(), calculator, temperature, rng)
        _Watch(assessment, frame, trajectory).follow((deadline - time.monotonic()) / (count - number))
    return assessment


def _draw(potential: Potential, frames: Iterable[Frame], rng: np.random.Generator) -> tuple[list[Graph], int]:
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
    return [*map(potential.prepare, drawn)], count


class _Watch:
    """Adds one trajectory's measurements and objections to an assessment."""

    def __init__(self, assessment: Assessment, start: Frame, trajectory: Trajectory) -> None:
        self._assessment, self._trajectory = assessment, trajectory
        self._name = f"Trajectory {len(assessment.trajectories)}"
        self._found = Measurements(start.origin)
        assessment.trajectories.append(self._found)
        self._last = self._least_sure = trajectory.look()
        self._bonds = Bonds(self._last.atoms)
        self._first_break: Snapshot | None = None
        self._broken_atoms: set[int] = set()
        self._uncertainties, self._squared_forces = [self._last.uncertainty], [np.mean(self._last.forces**2)]

    def follow(self, seconds: float) -> None:
        began = time.monotonic()
        self._run(began + _THERMOSTAT_SHARE * seconds, _THERMOSTAT_SHARE)
        self._trajectory.drop_thermostat()
        energies = [] if self._found.exploded else self._run(began + seconds, 1 - _THERMOSTAT_SHARE)
        self._found.picoseconds = self._last.picoseconds
        if self._found.exploded:
            self._object(self._last, f"exploded after {self._last.picoseconds:.3g} ps")
        else:
            self._judge_drift(np.array(energies))
        uncertainties, forces = np.array(self._uncertainties), np.sqrt(self._squared_forces)
        limits = np.maximum(_DOUBT_SHARE * np.maximum(forces, np.median(forces)), _LEAST_DOUBT)
        is_doubtful, median = uncertainties > limits[:, None], float(np.median(uncertainties))
        self._found.uncertainty = median if math.isfinite(median) else None
        self._found.extrapolating = share = float(is_doubtful.mean())
        if share > _MOST_EXTRAPOLATION:
            reason = f"{share:.0%} of its forces are uncertain by more than {limits.min():.2g} eV/Å"
            self._object(self._least_sure, f"extrapolates: {reason}")
        self._judge_bonds(is_doubtful)

    def _run(self, deadline: float, share: float) -> list[tuple[float, float]]:
        """Returns the time and the total energy of each look."""
        energies = []
        for steps in range(0, round(share * _MOST_STEPS), STRIDE):
            if steps >= share * _FEWEST_STEPS and time.monotonic() > deadline:
                break
            if (look := self._trajectory.advance()) is None:
                self._found.exploded = True
                break
            self._note(look)
            energies.append((look.picoseconds, look.energy))
        return energies

    def _note(self, look: Snapshot) -> None:
        self._last = look
        self._uncertainties.append(look.uncertainty)
        self._squared_forces.append(np.mean(look.forces**2))
        if look.uncertainty.max() > self._least_sure.uncertainty.max():
            self._least_sure = look
        if broken := self._bonds.broken(look.atoms):
            self._found.broken_bonds = max(self._found.broken_bonds, len(broken))
            self._first_break = self._first_break or look
            self._broken_atoms |= {atom for pair in broken for atom in pair}

    def _judge_drift(self, energies: np.ndarray) -> None:
        early, late = (half.mean(axis=0) for half in np.array_split(energies, 2))
        picoseconds, change = (late - early) / [1, len(self._last.atoms)]
        self._found.drift = float(1000 * change / picoseconds)
        if abs(change) > _MOST_DRIFT * units.kB * self._assessment.temperature:
            self._object(self._last, f"drifts in energy by {self._found.drift:.3g} meV per atom and ps")

    def _judge_bonds(self, is_doubtful: np.ndarray) -> None:
        """`is_doubtful` is [looks, atoms]. A model may have been trained on a reaction."""
        if look := self._first_break:
            first, second = (
                f"{atom} ({look.atoms.symbols[atom]})" for atom in self._bonds.broken(look.atoms)[0]
            )
            event = f"breaks the bond between atoms {first} and {second} after {look.picoseconds:.3g} ps"
            if is_doubtful[:, [*self._broken_atoms]].any():
                self._object(look, event)
            else:
                self._assessment.notes.append(f"{self._name} {event}, but the model is confident there.")

    def _object(self, look: Snapshot, reason: str) -> None:
        self._assessment.object_to(frame_of(look.atoms, self._name), f"{self._name} {reason}.")
