"""Frames that are worth labelling: first from rattling, then from the model's own dynamics."""

import dataclasses
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from ase import Atoms

from forcefield.analysis.dynamics import STRIDE, Trajectory
from forcefield.data.frame import Frame
from forcefield.data.structure import frame_of
from forcefield.integrations.ase import Calculator
from forcefield.learning.select import select_frames
from forcefield.model.loading import as_potential

_RATTLES = (0.02, 0.07)  # Å, the range of the standard deviation
_STRAIN = 0.02
_OVERHEATING = 1.3  # at most; a margin for the rare events of longer runs
_FEWEST_STEPS, _WALK_STEPS = 200, 2000
_LIMIT = 0.5  # the uncertainty, over the typical force, at which a walk ends


def placed(structures: Sequence[Atoms], frame: Frame) -> Atoms:
    """A frame with all else that its starting structure has, such as constraints and magnetic moments."""
    atoms = structures[frame.info["structure"]].copy()
    atoms.positions, atoms.cell = frame.positions, frame.cell
    return atoms


def rattled(
    structures: Sequence[Atoms], count: int, rng: np.random.Generator, among: Sequence[int] = ()
) -> list[Frame]:
    """Of each structure in turn, or of those whose numbers are `among`."""
    frames = []
    for number in itertools.islice(itertools.cycle(among or range(len(structures))), count):
        atoms = structures[number].copy()
        if atoms.pbc.all():
            strain = rng.uniform(-_STRAIN, _STRAIN, (3, 3))
            atoms.set_cell(atoms.cell @ (np.eye(3) + (strain + strain.T) / 2), scale_atoms=True)
        atoms.set_positions(atoms.positions + rng.normal(0, rng.uniform(*_RATTLES), (len(atoms), 3)))
        frames.append(_frame(atoms, number))
    return frames


@dataclasses.dataclass
class Explorer:
    structures: Sequence[Atoms]
    labels: Sequence[Frame]
    temperature: float  # K
    rng: np.random.Generator
    device: str = "cpu"
    _has_exploded: bool = False

    def choose(self, model: Path, count: int, tolerance: float, seconds: float) -> list[Frame]:
        """Up to `count` frames more uncertain than `tolerance` (eV/Å), so none if the model is confident."""
        potential = as_potential(model, device=self.device)
        limit = max(_LIMIT * potential.statistics.force_scale, 2 * tolerance)
        calculator = Calculator(potential, device=self.device, max_uncertainty=None, relative_energies=True)
        chosen = select_frames(potential, self._walks(calculator, limit, seconds), count, least=tolerance)
        return chosen or rattled(self.structures, count * self._has_exploded, self.rng)

    def _walks(self, calculator: Calculator, limit: float, seconds: float) -> Iterator[Frame]:
        for number in range(len(self.structures)):
            deadline, steps = time.monotonic() + seconds / len(self.structures), 0
            starts = self._starts(number)
            while steps < _FEWEST_STEPS or time.monotonic() < deadline:
                temperature = self.temperature * self.rng.uniform(1, _OVERHEATING)
                walk = Trajectory(starts[self.rng.integers(len(starts))], calculator, temperature, self.rng)
                while walk.steps < _WALK_STEPS and (steps < _FEWEST_STEPS or time.monotonic() < deadline):
                    snapshot, steps = walk.advance(), steps + STRIDE
                    if snapshot is None:
                        self._has_exploded = True
                        break
                    yield _frame(snapshot.atoms, number)
                    if snapshot.uncertainty.max() > limit:
                        break

    def _starts(self, number: int) -> list[Atoms]:
        """A structure and the calmer half of its labelled frames, so that walks go on where others ended."""
        own = [each for each in self.labels if each.info["structure"] == number]
        own.sort(key=lambda each: each.energy or 0)
        return [self.structures[number], *(placed(self.structures, each) for each in own[: len(own) // 2])]


def _frame(atoms: Atoms, number: int) -> Frame:
    frame = frame_of(atoms, f"a frame from structure {number}")
    return dataclasses.replace(frame, info={"structure": number})
