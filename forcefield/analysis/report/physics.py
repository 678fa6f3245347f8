"""What a model says of bonds and crystals, and how far its uncertainty holds. Each has a bounded cost."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ase import units
from ase.data.cohesive_energies import cohesive_energy_kittel2005
from ase.formula import Formula
from scipy.interpolate import CubicSpline

from forcefield.analysis.sampling import Summary, is_crystal, reduced
from forcefield.data.contacts import ELEMENTS
from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.model.dimers import scan_dimers
from forcefield.model.potential import Potential
from forcefield.model.states import GROUND, formula

MOST_PAIRS, MOST_COMPOUNDS, MOST_CRYSTALS = 18, 8, 4
VOLUMES = np.linspace(0.7, 1.4, 15)  # over that of the frame
HALF_WIDTH = 1.645  # uncertainties, within which 90% of the errors should lie

_CRYSTALS_COST = 30_000  # of all together, at one volume
_CLOSEST = 0.4  # bond lengths
_LEAST_DEPTH, _GREATEST_DEPTH = 0.01, 15.0  # eV; the strongest bond, CO's, has 11
_COVERAGES = (0.8, 0.97)  # that pass for 90%
_FEWEST_COMPONENTS = 300  # to judge a coverage by


class Dimer(NamedTuple):
    name: str
    distances: np.ndarray  # [points] Å
    energies: np.ndarray  # [points] eV, above that at the cutoff
    shortest: float  # Å, in the training data
    bond: float  # Å, the tabulated length of a single one

    @property
    def collapses(self) -> bool:
        return not self.energies[0] > max(self.energies.min(), 0)

    @property
    def well(self) -> tuple[float, float] | None:
        """Its distance and its depth."""
        at = self.energies.argmin()
        is_bound = not self.collapses and -self.energies[at] > _LEAST_DEPTH
        return (self.distances[at], -self.energies[at]) if is_bound else None


class Cohesion(NamedTuple):
    """eV per atom, by which a frame lies below the model's free atoms."""

    frame: Frame
    formula: str
    model: float
    priors: float  # their part of that
    label: float | None
    measured: float | None  # for a crystal of one element


class EquationOfState(NamedTuple):
    """Per atom, in eV and Å³."""

    frame: Frame
    formula: str
    volumes: np.ndarray  # [VOLUMES]
    energies: np.ndarray  # [VOLUMES]
    labels: np.ndarray  # [frames, 2], the volumes and energies of frames of its composition
    minimum: tuple[float, float] | None  # its volume, and the bulk modulus in GPa

    @property
    def collapses(self) -> bool:
        return bool(self.energies.argmin() == 0)


class Calibration(NamedTuple):
    uncertainties: np.ndarray  # [atoms] eV/Å
    errors: np.ndarray  # [atoms, 3] eV/Å

    @property
    def sizes(self) -> np.ndarray:
        """[atoms] eV/Å, the root mean squares that the uncertainties predict."""
        return np.sqrt(np.mean(self.errors**2, axis=1))

    @property
    def coverage(self) -> float:
        return float(np.mean(np.abs(self.errors) <= HALF_WIDTH * self.uncertainties[:, None]))

    @property
    def rank_correlation(self) -> float | None:
        ranks = np.argsort(np.argsort([self.uncertainties, self.sizes]))
        return float(np.corrcoef(*ranks).min()) if self.errors.size >= _FEWEST_COMPONENTS else None


def dimers(potential: Potential, atoms: np.ndarray) -> list[Dimer]:
    """For the pairs that are commonest, going by the counts of `atoms` [atomic numbers]."""
    numbers, symbols = potential.statistics.numbers, potential.elements
    counts, pairs = atoms[numbers] + 1.0, np.argwhere(np.tri(len(numbers)).T)
    pairs = pairs[np.sort(np.argsort(-counts[pairs].prod(axis=1), kind="stable")[:MOST_PAIRS])]
    shortest = potential.statistics.shortest_distances[*pairs.T]
    bonds = potential.bond_lengths[*pairs.T]
    distances = np.geomspace(np.minimum(0.6 * shortest, _CLOSEST * bonds), potential.cutoff, 150, axis=1)
    energies, _ = scan_dimers(potential, pairs, distances.clip(max=potential.cutoff))
    names = [f"{symbols[first]}–{symbols[second]}" for first, second in pairs]
    return [*map(Dimer, names, distances, energies, shortest, bonds)]


def cohesive_energies(potential: Potential, examples: Iterable[Frame]) -> list[Cohesion]:
    """There are none for a model that does not tell a free atom from a bound one."""
    if not potential.binding_energies.any():
        return []
    states, found = potential.statistics.states, []
    neutral = (each for each in examples if states.known[states.of(each)] == GROUND)
    graphs = [*map(potential.prepare, itertools.islice(neutral, MOST_COMPOUNDS))]
    for graph, (frame, result) in zip(graphs, potential.predict_prepared(graphs), strict=True):
        terms, atoms = potential.energy_terms(graph, result.energy), len(frame.numbers)
        model = (terms["references"] - result.energy) / atoms
        label = None if frame.energy is None else (terms["references"] - frame.energy) / atoms
        is_element = np.ptp(frame.numbers) == 0 and is_crystal(frame)
        measured = cohesive_energy_kittel2005[frame.numbers[0]] if is_element else None
        found.append(Cohesion(frame, _name(frame), model, -terms["priors"] / atoms, label, measured))
    return found


def equations_of_state(
    potential: Potential, examples: Iterable[Frame], summaries: Sequence[Summary]
) -> list[EquationOfState]:
    """Each cell is scaled evenly, with its atoms."""
    found, room = [], _CRYSTALS_COST
    for frame in itertools.islice(filter(is_crystal, examples), MOST_CRYSTALS):
        if (cost := potential.prepare(frame).cost) > room:
            continue
        room, atoms = room - cost, len(frame.numbers)
        try:
            graphs = [potential.prepare(_scaled(frame, each ** (1 / 3))) for each in VOLUMES]
        except InputError:  # too dense for a neighbour list
            continue
        energies = np.array([result.energy for _, result in potential.predict_prepared(graphs)]) / atoms
        volumes, own = VOLUMES * frame.volume / atoms, reduced(np.bincount(frame.numbers, minlength=ELEMENTS))
        alike = [
            each for each in summaries if np.array_equal(each.counts * own.sum(), own * each.counts.sum())
        ]
        labels = np.array([(each.volume, each.energy) for each in alike]).reshape(-1, 2)
        if np.isfinite(energies).all():
            found.append(
                EquationOfState(frame, _name(frame), volumes, energies, labels, _minimum(volumes, energies))
            )
    return found


def calibration(potential: Potential, frames: Iterable[Frame]) -> Calibration | None:
    """Over the atoms that have a neighbour, and whose whole force is a label."""
    if "force_uncertainty" not in potential.properties:
        return None
    rows = [np.zeros((0, 4))]
    for frame, result in potential.predict(frames, uncertainty=True):
        counts = (frame.force_weights > 0) & (result.force_uncertainty > 0)
        rows.append(np.column_stack([result.force_uncertainty, result.forces - frame.forces])[counts])
    table = np.concatenate(rows)
    return Calibration(table[:, 0], table[:, 1:]) if len(table) else None


def concerns(
    pairs: Sequence[Dimer], crystals: Sequence[EquationOfState], calibrations: dict[str, Calibration]
) -> Iterator[str]:
    if names := [each.name for each in pairs if each.collapses]:
        yield f"Two atoms do not repel at short range, so dynamics may collapse: {', '.join(names)}."
    if names := [each.name for each in pairs if each.well and each.well[1] > _GREATEST_DEPTH]:
        yield f"Two atoms bind more strongly than any known bond: {', '.join(names)}."
    if names := [each.formula for each in crystals if each.collapses]:
        yield f"The energy is lowest at the strongest compression that was tried: {', '.join(names)}."
    for name, each in calibrations.items():
        if each.errors.size >= _FEWEST_COMPONENTS and not _COVERAGES[0] <= each.coverage <= _COVERAGES[1]:
            side = "low" if each.coverage < _COVERAGES[0] else "high"
            covered = f"its 90% interval holds {each.coverage:.0%} of the errors"
            yield f"The uncertainty is too {side} on the set {name}: {covered}."


def _name(frame: Frame) -> str:
    """A crystal's formula is that of one unit."""
    if not frame.pbc.any():
        return formula(frame)
    return Formula(formula(frame)).reduce()[0].format("metal")


def _scaled(frame: Frame, factor: float) -> Frame:
    return dataclasses.replace(frame, positions=factor * frame.positions, cell=factor * frame.cell)


def _minimum(volumes: np.ndarray, energies: np.ndarray) -> tuple[float, float] | None:
    if not 0 < (at := int(energies.argmin())) < len(volumes) - 1:
        return None
    curve, fine = CubicSpline(volumes, energies), np.linspace(volumes[at - 1], volumes[at + 1], 401)
    volume = fine[curve(fine).argmin()]
    return float(volume), float(volume * curve(volume, 2) / units.GPa)
