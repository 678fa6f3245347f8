"""The priors and the splines' grids of model format 1, so that its files give the numbers that they gave.

It has a binding energy that the last neighbour takes away, a barrier to losing hydrogen, and two steps on top
of the nuclear repulsion. All rest on each pair's shortest training distance. Nothing fits them any more.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from ase.data import covalent_radii

from forcefield.model.blocks import prior, spline
from forcefield.model.blocks.builder import Builder
from forcefield.model.blocks.edges import Edges
from forcefield.model.blocks.prior import cubed, smooth_step
from forcefield.model.statistics import Statistics
from ops.forms import Buffer, Expression, Symbols, form, relu

CORE_ONSET, BARE_ONSET = 0.94, 1.04  # as fractions of the pair's shortest training distance

_REACH = 2.5  # a neighbour binds up to this multiple of that distance
_BARRIER_HEIGHT = 3.0  # eV; less than a bond to hydrogen, as the network supplies the first part
_BARRIER_START, _BARRIER_WIDTH = 1.1, 1.0  # times the longest such bond in the data, and Å
_BARRIER_FADE = 0.3  # of the cutoff, as an atom without neighbours has its reference energy
_COUNT_FADE = 0.15  # the outer fraction of the cutoff, over which a neighbour ceases to count

_START, _SOFTNESS = 0.9, 0.04  # of a spline, as fractions of the shortest distance


@dataclass(frozen=True, eq=False)
class Prior:
    """Their fitted numbers, in eV."""

    bindings: np.ndarray  # [elements], of a bound atom relative to a free one
    core_heights: np.ndarray  # [elements, elements], of a step on top of the nuclear repulsion
    bare_heights: np.ndarray  # [elements, elements], of a step for a pair with no third atom in reach
    hydrogen_bonds: np.ndarray  # [elements] Å, the longest in the data; zero if there is no barrier

    @classmethod
    def of(cls, statistics: Statistics) -> Self:
        """Before any fit."""
        count = len(statistics.numbers)
        return cls(np.zeros(count), np.zeros((count, count)), np.zeros((count, count)), np.zeros(count))

    def extended(self, statistics: Statistics, sources: np.ndarray, is_old: np.ndarray) -> Self:
        """A new element has the steps of the old one that `sources` [elements] names."""
        usual = (covalent_radii[1] + covalent_radii[statistics.numbers]) * self.hydrogen_bonds.any()
        pairs, bonds = np.ix_(sources, sources), np.where(is_old, self.hydrogen_bonds[sources], usual)
        return type(self)(
            self.bindings[sources] * is_old, self.core_heights[pairs], self.bare_heights[pairs], bonds
        )

    def tables(self, cutoff: float, statistics: Statistics) -> dict[str, np.ndarray]:
        near = statistics.shortest_distances.ravel()
        far = np.minimum(_REACH * near, cutoff)
        # Any neighbour at all satisfies a barrier that ends at twice the cutoff.
        ends, widths = np.full(len(near), 2 * cutoff), np.full(len(near), cutoff)
        barriers = _BARRIER_START * self.hydrogen_bonds + _BARRIER_WIDTH
        if self.hydrogen_bonds.any() and barriers.max() <= cutoff:
            ends[: len(barriers)], widths[: len(barriers)] = barriers, _BARRIER_WIDTH
        strengths, decays = prior.nuclear_constants(statistics.numbers)
        columns = {
            "ramps": (far, 1 / (far - near), ends, 1 / widths, cutoff, 1 / (_BARRIER_FADE * cutoff)),
            "walls": (1 / near, *map(np.ravel, (self.bare_heights, self.core_heights, strengths, decays))),
            "scales": (statistics.force_scale, self.bindings),
        }
        return {name: np.stack(np.broadcast_arrays(*each), axis=1) for name, each in columns.items()}


def added_to(learned: Buffer, builder: Builder, edges: Edges, cutoff: float) -> Buffer:
    """[atoms, 1] eV above a bound atom, from the network's `learned` [atoms, 1] in its own unit.

    The result "priors" is the same without `learned`.
    """

    def energy(unbound: Symbols, repulsion: Symbols, scales: Symbols, learned: Any = (0,)) -> Symbols:
        (free, loose), (unit, binding) = unbound, scales
        # The barrier gives way as far as the loss of binding takes over.
        replaced = relu(-binding) - relu(-binding - _BARRIER_HEIGHT)
        unbinding = loose * (_BARRIER_HEIGHT - free * replaced) - free * binding
        return [learned[0] * unit + unbinding + repulsion[0]]

    builder.results["unbound"] = unbound = _unbound(builder, edges)
    repulsion = _repulsion(builder, edges, cutoff)
    scales = builder.table("scales", builder.elements, 2).at(builder.species)
    builder.results["priors"] = form(energy, unbound=unbound, repulsion=repulsion, scales=scales)
    return form(energy, learned=learned, unbound=unbound, repulsion=repulsion, scales=scales)


def _unbound(builder: Builder, edges: Edges) -> Buffer:
    """[atoms, 2]: the fraction of its binding energy that each atom lacks, and that of the barrier."""

    def neighbor(distance: Symbols, ramp: Symbols) -> Symbols:
        return [cubed((end - distance[0]) * slope) for end, slope in zip(ramp[::2], ramp[1::2], strict=True)]

    def fractions(counts: Symbols) -> Symbols:
        free, loose, alone = (cubed(1 - count) for count in counts)
        return [free, loose * (1 - alone)]

    ramps = builder.table("ramps", "pairs", 6).at(edges.pairs)
    return form(
        fractions, counts=form(neighbor, distance=edges.distances, ramp=ramps, into=builder.receivers)
    )


def _repulsion(builder: Builder, edges: Edges, cutoff: float) -> Buffer:
    """[atoms, 1] eV. Half of a pair's energy goes to each of its two edges."""

    def core(distance: Symbols, wall: Symbols) -> Symbols:
        per_shortest, _, height, strength, decay = wall
        full = prior.nuclear_energy(distance[0], strength, decay) + height
        return [0.5 * full * _switching(distance[0] * per_shortest, CORE_ONSET)]

    def is_in_core(distance: Symbols, wall: Symbols) -> Expression:
        return CORE_ONSET - distance[0] * wall[0]

    def bare(distance: Symbols, wall: Symbols) -> Symbols:
        count = smooth_step((cutoff - distance[0]) * (1 / (_COUNT_FADE * cutoff)))
        return [0.5 * wall[1] * _switching(distance[0] * wall[0], BARE_ONSET), count]

    walls = builder.table("walls", "pairs", 5).at(edges.pairs)
    return form(
        lambda core, bare: [core[0] + bare[0] * smooth_step(2 - bare[1])],
        core=form(core, distance=edges.distances, wall=walls, into=builder.receivers, guard=is_in_core),
        bare=form(bare, distance=edges.distances, wall=walls, into=builder.receivers),
    )


def _switching(fraction: Expression, onset: float) -> Expression:
    """Rises from zero at `onset` to one at zero."""
    return cubed(1 - fraction * fraction * onset**-2)


def splines(cutoff: float, statistics: Statistics) -> tuple[np.ndarray, np.ndarray]:
    """The grids [pairs, spline.GRID_WIDTH], and the distances [splines, spline.POINTS] of the knots in Å.

    A spline starts at the shortest distance of all its pairs, and each pair enters it at its own.
    """
    own, shortest = spline.of_pairs(statistics), statistics.shortest_distances.ravel()
    start, softness, starts = _START * shortest, _SOFTNESS * shortest, np.full(own.max() + 1, np.inf)
    np.minimum.at(starts, own, start)
    entry = (start - starts[own]) / (cutoff - starts[own])
    scale = (1 - entry) / (cutoff - start + np.hypot(cutoff - start, softness))
    grids = np.column_stack(
        [own * spline.POINTS, entry, start, softness, scale, np.ones(len(own)), np.zeros((len(own), 2))]
    )
    return grids, starts[:, None] + np.outer(cutoff - starts, spline.KNOTS)
