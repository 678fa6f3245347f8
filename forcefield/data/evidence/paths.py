"""Whether the work of forces and stress matches the change of energy from one frame to a similar next one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from forcefield.data.evidence.sample import labelled_forces
from forcefield.data.frame import Frame

_MOST_STEPS = 2000  # that are tried
_LONGEST_MOVE, _LARGEST_STRAIN = 0.5, 0.1  # Å; a fraction
_MIN_STEPS, _MIN_AGREEING, _TOLERANCE = 8, 0.7, 0.25  # a count; a fraction of them; of their median


@dataclass(frozen=True)
class Factor:
    """The stored label over the one that the energies call for."""

    value: float
    steps: int

    def __str__(self) -> str:
        return f"over {self.steps} small steps, their work is {self.value:.3g} times the fall in energy"


class Paths:
    def __init__(self) -> None:
        self._last: Frame | None = None
        self._tried = 0
        self._factors: dict[str, list[float]] = {"forces": [], "stress": []}

    def add(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            if self._tried == _MOST_STEPS:
                return
            if frame.energy is None:
                continue
            if self._last is not None and _system(self._last) == _system(frame):
                self._tried += 1
                with np.errstate(all="ignore"):  # absurd values only give a factor that agrees with no other
                    self._add_step(self._last, frame)
            self._last = frame

    def extend(self, other: "Paths") -> None:
        for label, factors in other._factors.items():
            self._factors[label] += factors

    def factor(self, label: str) -> Factor | None:
        """That on which most steps agree, if any. The one of the stress takes the forces to be right."""
        values = np.array(self._factors[label])
        if len(values := values[np.isfinite(values)]) < _MIN_STEPS:
            return None
        median = float(np.median(values))
        agreeing = int((np.abs(values - median) < _TOLERANCE * abs(median)).sum())
        return Factor(median, agreeing) if agreeing >= max(_MIN_AGREEING * len(values), _MIN_STEPS) else None

    def _add_step(self, start: Frame, end: Frame) -> None:
        """By the trapezoid rule, which is exact for a harmonic energy."""
        assert start.energy is not None and end.energy is not None
        moves, strain = end.positions - start.positions, np.zeros((3, 3))
        if start.pbc.any():
            if not np.linalg.det(start.cell):
                return
            inverse = np.linalg.inv(start.cell)
            strain = inverse @ (end.cell - start.cell)
            moves -= start.positions @ strain
            moves -= (np.round(moves @ inverse) * start.pbc) @ end.cell
        change, longest = end.energy - start.energy, np.abs(moves).max()
        if not (longest < _LONGEST_MOVE and np.abs(strain).max() < _LARGEST_STRAIN and abs(change) > 1e-6):
            return
        forces = labelled_forces(start) + labelled_forces(end)
        if (np.isnan(forces) & (np.abs(moves) > 1e-5)).any():
            return
        work = -float(np.nansum(forces * moves)) / 2
        if not strain.any():
            if not np.isnan(forces).all():
                self._factors["forces"].append(work / change)
        elif start.stress is not None and end.stress is not None and change != work:
            virials = sum(abs(np.linalg.det(each.cell)) * each.label("stress") for each in (start, end))
            self._factors["stress"].append(float(np.vdot(virials, strain)) / 2 / (change - work))


def _system(frame: Frame) -> tuple[object, ...]:
    return frame.charge, frame.spin, frame.numbers.tobytes(), frame.pbc.tobytes()
