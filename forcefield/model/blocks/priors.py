"""What is known of an atom's energy without learning: binding, a barrier to losing hydrogen, and repulsion.

docs/model.md gives the reasons for each.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from ase import units

from forcefield.model.blocks.builder import Builder
from forcefield.model.blocks.edges import Edges
from forcefield.model.statistics import Statistics
from ops.forms import Buffer, Expression, Symbols, exponential, form, relu, rsqrt, total

CORE_ONSET, BARE_ONSET = 0.94, 1.04  # as fractions of the pair's shortest training distance

_REACH = 2.5  # a neighbour binds up to this multiple of that distance
_TETHER_HEIGHT = 3.0  # eV; less than a bond to hydrogen, as the network supplies the first part
_TETHER_START, _TETHER_WIDTH = 1.1, 1.0  # times the longest such bond in the data, and Å
_TETHER_FADE = 0.3  # of the cutoff, as an atom without neighbours has its reference energy
_COMPANY_FADE = 0.15  # the outer fraction of the cutoff, over which a neighbour ceases to count as company

# The screened nuclear repulsion of Ziegler, Biersack and Littmark.
_COULOMB = units.Hartree * units.Bohr  # e² / 4πε₀, eV Å
_SCREENING_LENGTH = 0.46850  # Å
_SCREENING = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))


@dataclass(frozen=True, eq=False)
class Priors:
    """Their fitted numbers, in eV."""

    bindings: np.ndarray  # [elements], of a bound atom relative to a free one
    core_heights: np.ndarray  # [elements, elements], of a step on top of the nuclear repulsion
    bare_heights: np.ndarray  # [elements, elements], of a step for a pair with no third atom in reach

    @classmethod
    def of(cls, statistics: Statistics) -> Self:
        """Before any fit."""
        count = len(statistics.numbers)
        return cls(np.zeros(count), np.zeros((count, count)), np.zeros((count, count)))

    def tables(self, cutoff: float, statistics: Statistics) -> dict[str, np.ndarray]:
        near, numbers = statistics.shortest_distances.ravel(), statistics.numbers.astype(np.float64)
        far = np.minimum(_REACH * near, cutoff)
        # Any neighbour at all satisfies a tether that ends at twice the cutoff.
        ends, widths = np.full(len(near), 2 * cutoff), np.full(len(near), cutoff)
        tethers = _TETHER_START * statistics.hydrogen_bonds + _TETHER_WIDTH
        if statistics.hydrogen_bonds.any() and tethers.max() <= cutoff:
            ends[: len(tethers)], widths[: len(tethers)] = tethers, _TETHER_WIDTH
        strengths = _COULOMB * np.outer(numbers, numbers)
        decays = np.add.outer(numbers**0.23, numbers**0.23) / _SCREENING_LENGTH
        columns = {
            "ramps": (far, 1 / (far - near), ends, 1 / widths, cutoff, 1 / (_TETHER_FADE * cutoff)),
            "walls": (1 / near, *map(np.ravel, (self.bare_heights, self.core_heights, strengths, decays))),
            "scales": (statistics.force_scale, self.bindings),
        }
        return {name: np.stack(np.broadcast_arrays(*each), axis=1) for name, each in columns.items()}


def added_to(learned: Buffer, builder: Builder, edges: Edges, cutoff: float) -> Buffer:
    """[atoms, 1] eV above a bound atom, from the network's `learned` [atoms, 1] in its own unit."""

    def energy(learned: Symbols, freedom: Symbols, repulsion: Symbols, scales: Symbols) -> Symbols:
        (free, loose), (unit, binding) = freedom, scales
        # The tether gives way as far as the loss of binding takes over.
        replaced = relu(-binding) - relu(-binding - _TETHER_HEIGHT)
        unbinding = loose * (_TETHER_HEIGHT - free * replaced) - free * binding
        return [learned[0] * unit + unbinding + repulsion[0]]

    builder.results["freedom"] = _freedom(builder, edges)
    return form(
        energy,
        learned=learned,
        freedom=builder.results["freedom"],
        repulsion=_repulsion(builder, edges, cutoff),
        scales=builder.table("scales", builder.elements, 2).at(builder.species),
    )


def _freedom(builder: Builder, edges: Edges) -> Buffer:
    """[atoms, 2]: the fraction of its binding energy that each atom lacks, and that of the tether."""

    def neighbor(distance: Symbols, ramp: Symbols) -> Symbols:
        return [_cubed((end - distance[0]) * slope) for end, slope in zip(ramp[::2], ramp[1::2], strict=True)]

    def fractions(counts: Symbols) -> Symbols:
        free, loose, alone = (_cubed(1 - count) for count in counts)
        return [free, loose * (1 - alone)]

    ramps = builder.table("ramps", "pairs", 6).at(edges.pairs)
    return form(
        fractions, counts=form(neighbor, distance=edges.distances, ramp=ramps, into=builder.receivers)
    )


def _repulsion(builder: Builder, edges: Edges, cutoff: float) -> Buffer:
    """[atoms, 1] eV. Half of a pair's energy goes to each of its two edges."""

    def core(distance: Symbols, wall: Symbols) -> Symbols:
        per_shortest, _, height, strength, decay = wall
        screening = total(part * exponential(-rate * decay * distance[0]) for part, rate in _SCREENING)
        full = strength * rsqrt(distance[0] * distance[0]) * screening + height
        return [0.5 * full * _switching(distance[0] * per_shortest, CORE_ONSET)]

    def is_in_core(distance: Symbols, wall: Symbols) -> Expression:
        return CORE_ONSET - distance[0] * wall[0]

    def bare(distance: Symbols, wall: Symbols) -> Symbols:
        company = _smooth_step((cutoff - distance[0]) * (1 / (_COMPANY_FADE * cutoff)))
        return [0.5 * wall[1] * _switching(distance[0] * wall[0], BARE_ONSET), company]

    walls = builder.table("walls", "pairs", 5).at(edges.pairs)
    return form(
        lambda core, bare: [core[0] + bare[0] * _smooth_step(2 - bare[1])],
        core=form(core, distance=edges.distances, wall=walls, into=builder.receivers, guard=is_in_core),
        bare=form(bare, distance=edges.distances, wall=walls, into=builder.receivers),
    )


def switching_slope(fractions: np.ndarray, onset: float) -> np.ndarray:
    """How fast a step of unit height falls with the distance, as a fraction of the shortest."""
    return 6 * (1 - (fractions / onset) ** 2).clip(min=0) ** 2 * fractions / onset**2


def _switching(fraction: Expression, onset: float) -> Expression:
    """Rises from zero at `onset` to one at zero."""
    return _cubed(1 - fraction * fraction * onset**-2)


def _cubed(value: Expression) -> Expression:
    value = relu(value)
    return value * value * value


def _smooth_step(x: Expression) -> Expression:
    """Zero below zero and one above one, with two continuous derivatives."""
    x = 1 - relu(1 - relu(x))
    return x * x * x * (10 + x * (6 * x - 15))
