"""Frames that are worth labelling: first from rattling, then from the model's own dynamics and minima."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from ase import Atoms

from forcefield.analysis.crystal import SITE, Crystal
from forcefield.analysis.dynamics import STRIDE, Trajectory
from forcefield.analysis.materials import relax
from forcefield.analysis.sampling import fills_its_cell
from forcefield.data.frame import Frame
from forcefield.data.structure import frame_of
from forcefield.errors import InputError
from forcefield.integrations.ase import Calculator
from forcefield.learning.crystals import Variants, strained
from forcefield.learning.select import select_frames
from forcefield.model.loading import as_potential

Kind = Literal["dynamics", "strain", "defects", "surfaces"]

_RATTLES, _SLIGHT_RATTLES = (0.02, 0.07), (0.005, 0.04)  # Å, ranges of the standard deviation
_STRAIN = 0.02
_OVERHEATING = 1.3  # at most; a margin for the rare events of longer runs
_FEWEST_STEPS, _WALK_STEPS, _SHORT_WALK_STEPS = 200, 2000, 200
_LIMIT = 0.5  # the uncertainty, over the typical force, at which a walk ends
_MOST_EXPANSION = 2.0  # of the volume; beyond it the structure boils
_RELAXED, _RELAXING_STEPS = 0.02, 30  # eV/Å
_COLD_TOLERANCE = 0.2  # of the tolerance, as properties at 0 K rest on small forces
# The share of a crystal's labels, by their kind and by whether they come from dynamics.
_SHARES: dict[tuple[Kind, bool], float] = {
    ("dynamics", True): 0.4,
    ("strain", False): 0.15,
    ("defects", False): 0.16,
    ("defects", True): 0.11,
    ("surfaces", False): 0.09,
    ("surfaces", True): 0.09,
}


class Scope(NamedTuple):
    """What is explored."""

    structures: Sequence[Atoms]
    crystals: Mapping[int, Crystal]  # by their numbers; the other structures only move in their own cells
    kinds: Sequence[Kind]  # for the crystals
    temperature: tuple[float, float]  # K
    pressure: tuple[float, float] | None  # GPa
    max_atoms: int


def placed(structures: Sequence[Atoms], frame: Frame) -> Atoms:
    """A frame with all else that its starting structure has, such as constraints and magnetic moments."""
    atoms = structures[frame.info["structure"]].copy()
    if SITE in frame.arrays:
        atoms = atoms[frame.arrays[SITE]]
        atoms.arrays[SITE] = frame.arrays[SITE]
    atoms.positions, atoms.cell = frame.positions, frame.cell
    return atoms


class Explorer:
    def __init__(self, scope: Scope, labels: Sequence[Frame], rng: np.random.Generator) -> None:
        self._scope, self._labels, self._rng = scope, labels, rng
        self._variants = {at: Variants(each, scope.max_atoms, rng) for at, each in scope.crystals.items()}
        self._shares = {key: share for key, share in _SHARES.items() if key[0] in scope.kinds}
        self._has_exploded = False

    def rattled(self, count: int, among: Sequence[int] = ()) -> list[Frame]:
        """Of each structure in turn, or of those whose numbers are `among`."""
        numbers, frames = among or range(len(self._scope.structures)), []
        kinds = {number: itertools.cycle(kind for kind, _ in self._shares) for number in numbers}
        for number in itertools.islice(itertools.cycle(numbers), count):
            kind = next(kinds[number]) if number in self._variants else None
            atoms = self._start(number, kind)
            if atoms.pbc.all() and kind != "strain":
                atoms = strained(atoms, _STRAIN, self._rng)
            frames.append(self._rattled(atoms, _RATTLES, number, kind))
        return frames

    def choose(self, model: Path, count: int, tolerance: float, seconds: float, device: str) -> list[Frame]:
        """Up to `count` frames, or none if no force is uncertain by more than `tolerance` (eV/Å)."""
        potential = as_potential(model, device=device)
        self._limit = max(_LIMIT * potential.statistics.force_scale, 2 * tolerance)
        self._calculator = Calculator(potential, device=device, max_uncertainty=None, relative_energies=True)
        crystals, total = [*self._variants], len(self._scope.structures)
        others = [number for number in range(total) if number not in self._variants]
        shares = np.array([*self._shares.values()]) * len(crystals) / sum(self._shares.values())
        rest, *quotas = self._quotas(np.array([len(others), *shares]), count)

        walks = self._walks(others, None, seconds * len(others) / total)
        chosen = select_frames(potential, walks, rest, least=tolerance) if rest else []
        self._relax_crystals()
        hot = sum(share for (_, is_hot), share in self._shares.items() if is_hot)
        picks, is_unsure = [], False
        for ((kind, is_hot), share), quota in zip(self._shares.items(), quotas, strict=True):
            if is_hot and quota:
                pool = self._walks(crystals, kind, seconds * len(crystals) / total * share / hot)
            else:
                pool = (self._cold(int(self._rng.choice(crystals)), kind) for _ in range(quota))
            picks += (own := select_frames(potential, pool, quota))
            limit = tolerance * (1 if is_hot else _COLD_TOLERANCE)
            is_unsure |= any(each.arrays["force_uncertainty"].max() > limit for each in own)
        # A crystal gets all kinds or none, as a round of a few frames costs as much training as a full one.
        return chosen + picks * is_unsure or self.rattled(count * self._has_exploded)

    def _quotas(self, shares: np.ndarray, count: int) -> list[int]:
        """Whole numbers that sum to `count`, rounded at random."""
        ends = np.cumsum(shares)
        return np.diff(np.floor(ends / ends[-1] * count + self._rng.random()), prepend=0).astype(int).tolist()

    def _relax_crystals(self) -> None:
        """Strains, defects and slabs are built from the model's own crystal, unless it is absurd."""
        self._relaxed = dict(self._variants)
        for number, crystal in self._scope.crystals.items():
            with suppress(InputError):
                atoms, _ = relax(crystal.given, self._calculator, _RELAXED / 10, _RELAXING_STEPS, cell=True)
                if np.abs(atoms.cell.lengths() / crystal.given.cell.lengths() - 1).max() < 0.1:
                    self._relaxed[number] = Variants(
                        crystal.relaxed_to(atoms), self._scope.max_atoms, self._rng
                    )

    def _start(self, number: int, kind: Kind | None, variants: Mapping[int, Variants] | None = None) -> Atoms:
        given = self._scope.structures[number]
        if kind is None or (kind == "dynamics" and 2 * len(given) >= self._scope.max_atoms):
            return given.copy()
        if kind == "dynamics":
            return self._variants[number].supercell()
        return getattr((variants or self._variants)[number], kind)()

    def _minimum(self, number: int, kind: Kind) -> Atoms:
        atoms = self._start(number, kind, self._relaxed)
        with suppress(InputError):  # atoms have met
            return relax(atoms, self._calculator, _RELAXED, _RELAXING_STEPS)[0].copy()
        return atoms

    def _cold(self, number: int, kind: Kind) -> Frame:
        return self._rattled(self._minimum(number, kind), _SLIGHT_RATTLES, number, kind)

    def _rattled(self, atoms: Atoms, sizes: tuple[float, float], number: int, kind: Kind | None) -> Frame:
        atoms.set_positions(atoms.positions + self._rng.normal(0, self._rng.uniform(*sizes), (len(atoms), 3)))
        return _frame(atoms, number, kind)

    def _walks(self, numbers: Sequence[int], kind: Kind | None, seconds: float) -> Iterator[Frame]:
        longest = _WALK_STEPS if kind in (None, "dynamics") else _SHORT_WALK_STEPS
        for number in numbers:
            deadline, steps = time.monotonic() + seconds / len(numbers), 0
            start, given = self._starts(number, kind), self._scope.structures[number]
            has_barostat = kind != "surfaces" and fills_its_cell(frame_of(given, "a structure"))
            while steps < _FEWEST_STEPS or time.monotonic() < deadline:
                walk = self._walk(start(), has_barostat)
                while walk.steps < longest and (steps < _FEWEST_STEPS or time.monotonic() < deadline):
                    snapshot, steps = walk.advance(), steps + STRIDE
                    if snapshot is None:
                        self._has_exploded = True
                        break
                    if walk.has_barostat and _density(given) > _MOST_EXPANSION * _density(snapshot.atoms):
                        break
                    yield _frame(snapshot.atoms, number, kind)
                    if snapshot.uncertainty.max() > self._limit:
                        break

    def _walk(self, start: Atoms, has_barostat: bool) -> Trajectory:
        (low, high), pressure = self._scope.temperature, None
        temperature = self._rng.uniform(low, high * _OVERHEATING)
        if has_barostat and self._scope.pressure:  # the strain stands in for fluctuations that it damps
            start, pressure = strained(start, _STRAIN, self._rng), self._rng.uniform(*self._scope.pressure)
        return Trajectory(start, self._calculator, temperature, self._rng, pressure)

    def _starts(self, number: int, kind: Kind | None) -> Callable[[], Atoms]:
        """Walks also go on from the calmer half of the labelled frames, and for a crystal from its melt."""
        if kind not in (None, "dynamics"):
            return lambda: self._minimum(number, kind)
        own = [each for each in self._labels if each.info["structure"] == number and each.config_type == kind]
        own.sort(key=lambda each: (each.energy or 0) / len(each.numbers))
        own = own if kind else own[: len(own) // 2]

        def start() -> Atoms:
            at = self._rng.integers(-1 - len(own) // 2 * bool(kind), len(own))
            return self._start(number, kind) if at < 0 else placed(self._scope.structures, own[at])

        return start


def _density(atoms: Atoms) -> float:
    return len(atoms) / atoms.get_volume()


def _frame(atoms: Atoms, number: int, kind: Kind | None) -> Frame:
    frame = frame_of(atoms, f"a frame from structure {number}")
    arrays = {SITE: atoms.arrays[SITE]} if kind and SITE in atoms.arrays else {}
    return dataclasses.replace(frame, info={"structure": number}, arrays=arrays, config_type=kind)
