"""Where a model errs on one set of frames. The memory does not grow with the set."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols

from forcefield.analysis.metrics import MILLI, ErrorSums, pairs
from forcefield.analysis.sampling import Examples, Sample, Summary
from forcefield.data.contacts import ELEMENTS
from forcefield.data.frame import Frame
from forcefield.data.properties import Prediction
from forcefield.model.potential import Potential
from forcefield.model.states import formula

PLOTTED = ("energy_per_atom", "forces", "stress")
RANDOM_POINTS, WORST_POINTS = 1500, 50
_WORST_FRAMES = 5  # by forces, and as many by energy
_SUMMARIES, _SAMPLED_ATOMS = 1000, 3000
_MOST_TYPES = 50
_OTHER_TYPES = "(all further types)"


class FrameErrors(NamedTuple):
    """In meV and Å. None without that label."""

    origin: str
    formula: str
    config_type: str | None
    energy_per_atom: float | None
    forces: float | None  # the root mean square
    atom: str | None  # that with the largest force error


class ElementErrors(NamedTuple):
    """Of force components, in meV/Å."""

    atoms: int
    mae: float
    rmse: float
    size: float  # the labels' root mean square


class Points:
    """Labels and predictions: a random sample, and those that differ most."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, ...]] = []  # labels, predictions and random keys
        self._count, self._rng = 0, np.random.default_rng(0)

    def add(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        self._parts.append((labels, predictions, self._rng.random(len(labels))))
        self._count += len(labels)
        if self._count > 4 * RANDOM_POINTS:
            self.kept()

    def kept(self) -> tuple[np.ndarray, np.ndarray]:
        labels, predictions, keys = map(np.concatenate, zip(*self._parts, strict=True))
        worst = np.argsort(-np.abs(predictions - labels))[:WORST_POINTS]
        kept = np.union1d(np.argsort(keys)[:RANDOM_POINTS], worst)
        self._parts, self._count = [(labels[kept], predictions[kept], keys[kept])], len(kept)
        return labels[kept], predictions[kept]


class Breakdown:
    """Consumes `predictions`. Plotted energies lack the potential's constant energy of each element."""

    def __init__(self, potential: Potential, predictions: Iterable[tuple[Frame, Prediction]]) -> None:
        self.total = ErrorSums()
        self.by_type: dict[str, ErrorSums] = defaultdict(ErrorSums)  # "" for frames that have none
        self.points: dict[str, Points] = defaultdict(Points)
        self.atoms = np.zeros(ELEMENTS, np.int64)  # by atomic number
        self.summaries, self.examples = Sample[Summary](_SUMMARIES), Examples()
        self.with_forces = Sample[Frame](_SAMPLED_ATOMS)
        # Atoms, components, absolute errors, squared errors and squared labels.
        self._force_sums = np.zeros((ELEMENTS, 5))
        self._worst: dict[str, list[tuple[float, int, FrameErrors]]] = defaultdict(list)
        self._potential = potential
        for number, (frame, result) in enumerate(predictions):
            self._add(number, frame, result)

    def by_element(self) -> dict[str, ElementErrors]:
        errors = {}
        for number in np.flatnonzero(self._force_sums[:, 0]):
            atoms, components, *sums = self._force_sums[number]
            absolute, square, label = np.array(sums) / components
            errors[chemical_symbols[number]] = ElementErrors(
                int(atoms), MILLI * absolute, MILLI * square**0.5, MILLI * label**0.5
            )
        return errors

    def worst_frames(self) -> list[FrameErrors]:
        found = {number: errors for heap in self._worst.values() for _, number, errors in heap}
        return sorted(found.values(), key=lambda each: (-(each.forces or 0), -abs(each.energy_per_atom or 0)))

    def _add(self, number: int, frame: Frame, result: Prediction) -> None:
        own = ErrorSums()
        own.add(frame, result)
        kind = frame.config_type or ""
        has_room = kind in self.by_type or len(self.by_type) < _MOST_TYPES
        for total in (self.total, self.by_type[kind if has_room else _OTHER_TYPES]):
            total.sums += own.sums
        self.atoms += np.bincount(frame.numbers, minlength=ELEMENTS)
        if frame.forces is not None:
            is_label = frame.component_weights > 0
            errors, labels = np.where(is_label, [np.abs(result.forces - frame.forces), frame.forces], 0)
            sums = np.sum([is_label, errors, errors**2, labels**2], axis=2)
            np.add.at(self._force_sums, frame.numbers, np.column_stack([is_label.any(axis=1), *sums]))
        found = {quantity: both for quantity, *both in pairs(frame, result)}
        offset = self._potential.offset(frame) / len(frame.numbers)
        if not frame.is_isolated_atom:
            self._sample(frame, result, found, offset)
        for quantity, (labels, predictions) in found.items():
            if quantity in PLOTTED and not frame.is_isolated_atom:
                shift = offset if quantity == "energy_per_atom" else 0.0
                self.points[quantity].add(labels - shift, predictions - shift)
            if quantity in ("energy_per_atom", "forces"):
                heap, size = self._worst[quantity], float(np.square(predictions - labels).mean())
                if len(heap) < _WORST_FRAMES or size > heap[0][0]:
                    heapq.heappush(heap, (size, number, _frame_errors(frame, result)))
                if len(heap) > _WORST_FRAMES:
                    heapq.heappop(heap)

    def _sample(
        self, frame: Frame, result: Prediction, found: dict[str, list[np.ndarray]], offset: float
    ) -> None:
        atoms, absent = len(frame.numbers), [np.full(1, math.nan)] * 2
        (energy, our_energy), (forces, ours) = (
            found.get("energy_per_atom", absent),
            found.get("forces", absent),
        )
        summary = Summary(
            counts=np.bincount(frame.numbers, minlength=ELEMENTS),
            state=self._potential.statistics.states.of(frame),
            volume=frame.volume / atoms,
            energy=energy.item(),
            offset=offset,
            energy_error=abs(our_energy - energy).item(),
            components=len(forces) * ("forces" in found),
            force=np.abs(forces).mean(),
            force_error=np.abs(ours - forces).mean(),
        )
        self.summaries.add(summary)
        self.examples.add(frame, result)
        if "forces" in found:
            self.with_forces.add(frame, atoms)


def _frame_errors(frame: Frame, result: Prediction) -> FrameErrors:
    energy = forces = atom = None
    if frame.energy is not None and result.energy is not None:
        energy = MILLI * (result.energy - frame.energy) / len(frame.numbers)
    if frame.forces is not None and (is_label := frame.component_weights > 0).any():
        squares = np.square(np.where(is_label, result.forces - frame.forces, 0)).sum(axis=1)
        forces, worst = MILLI * (squares.sum() / is_label.sum()) ** 0.5, squares.argmax()
        atom = f"{worst} ({chemical_symbols[frame.numbers[worst]]})"
    return FrameErrors(frame.origin, formula(frame), frame.config_type, energy, forces, atom)
