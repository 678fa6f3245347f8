"""What atoms do beyond the data: they repel at short range, and bind only with a usual number of bonds.

The repulsion is the screened nuclear one of Ziegler, Biersack and Littmark (ZBL), faded out near the length
of a single bond. A bond counts as one up to about that length, and for less beyond. An atom loses its binding
energy as its count of bonds leaves the range of the training data. Within that range the binding is flat,
as whatever the network has to undo costs accuracy.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from ase import units

from forcefield.model.blocks import elements
from forcefield.model.blocks.builder import Builder
from forcefield.model.blocks.edges import Edges
from forcefield.model.statistics import Statistics
from ops.forms import Buffer, Expression, Symbols, exponential, form, relu, rsqrt, total

REACHES = (0.9, 1.0, 1.1, 1.2, 1.3)  # that the repulsion may have, in bond lengths

_WHOLE = 1.15  # bond lengths, up to which a bond counts as one
_BROKEN, _BROKEN_MARGIN = 1.6, 0.85  # bond lengths plus Å, from which it counts as none
_DISTANT_BONDS = 0.25  # of a valence, which second neighbours may add to it
_ROUNDING = 0.15  # of a limit on the count of bonds, to either side of it
_COULOMB = units.Hartree * units.Bohr  # e² / 4πε₀, eV Å
_SCREENING_LENGTH = 0.46850  # Å
_SCREENING = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))


@dataclass(frozen=True, eq=False)
class Prior:
    """Its numbers that the data may move."""

    bindings: np.ndarray  # [elements] eV, of an atom with all its bonds, relative to a free one
    fewest_bonds: np.ndarray  # [elements]; between these two counts, an atom has all of that
    most_bonds: np.ndarray  # [elements]
    repulsion_reach: np.ndarray  # [], in bond lengths

    @classmethod
    def of(cls, statistics: Statistics) -> Self:
        """From the tables of the elements."""
        numbers = statistics.numbers
        fewest = (1 + _DISTANT_BONDS) * elements.VALENCES[numbers]
        return cls(
            -elements.COHESIVE_ENERGIES[numbers], fewest, np.full(len(numbers), 1e6), np.array(REACHES[0])
        )

    def extended(self, statistics: Statistics, sources: np.ndarray, is_old: np.ndarray) -> Self:
        """`sources` [elements] are the old places of those that are old."""
        new = self.of(statistics)
        bindings = np.where(is_old, self.bindings[sources], new.bindings)
        fewest = np.where(is_old, self.fewest_bonds[sources], new.fewest_bonds)
        return type(self)(bindings, fewest, self.most_bonds[sources], self.repulsion_reach)

    def tables(self, cutoff: float, statistics: Statistics) -> dict[str, np.ndarray]:
        lengths = elements.bond_lengths(statistics.numbers).ravel()
        broken = np.minimum(_BROKEN * lengths + _BROKEN_MARGIN, cutoff)
        whole, onset = (
            np.minimum(_WHOLE * lengths, 0.75 * broken),
            np.minimum(self.repulsion_reach * lengths, cutoff),
        )
        limits = (1 + _ROUNDING) / self.fewest_bonds, (1 - _ROUNDING) / self.most_bonds
        return {
            "cores": np.column_stack([1 / onset, *nuclear_constants(statistics.numbers)]),
            "bonds": np.column_stack([broken, 1 / (broken - whole)]),
            "limits": np.column_stack(limits),
            "scales": np.column_stack(np.broadcast_arrays(statistics.force_scale, self.bindings)),
        }


def unbound_fractions(builder: Builder, edges: Edges) -> Buffer:
    """[atoms, 1], of its binding energy that each atom lacks: one without bonds, and rising past the most."""

    def bond(distance: Symbols, pair: Symbols) -> Symbols:
        broken, per_width = pair
        return [smooth_step((broken - distance[0]) * per_width)]

    def fraction(bonds: Symbols, limits: Symbols) -> Symbols:
        return [_ramp(1 - bonds[0] * limits[0]) + _ramp(bonds[0] * limits[1] - 1)]

    pairs = builder.table("bonds", "pairs", 2).at(edges.pairs)
    bonds = form(bond, distance=edges.distances, pair=pairs, into=builder.receivers)
    limits = builder.table("limits", builder.elements, 2).at(builder.species)
    builder.results |= {"bonds": bonds, "unbound": form(fraction, bonds=bonds, limits=limits)}
    return builder.results["unbound"]


def added_to(learned: Buffer, unbound: Buffer, builder: Builder, edges: Edges) -> Buffer:
    """[atoms, 1] eV above a bound atom, from the network's `learned` [atoms, 1] in its own unit.

    The result "priors" is the same without `learned`.
    """

    def repulsion(distance: Symbols, core: Symbols) -> Symbols:
        """Half of a pair's energy goes to each of its two edges."""
        (length,), (per_onset, strength, decay) = distance, core
        fade = cubed(1 - length * length * per_onset * per_onset)
        return [0.5 * nuclear_energy(length, strength, decay) * fade]

    def is_in_core(distance: Symbols, core: Symbols) -> Expression:
        return 1 - distance[0] * core[0]

    def energy(unbound: Symbols, repulsion: Symbols, scales: Symbols, learned: Any = (0,)) -> Symbols:
        unit, binding = scales
        return [learned[0] * unit - unbound[0] * binding + repulsion[0]]

    cores = builder.table("cores", "pairs", 3).at(edges.pairs)
    repulsions = form(
        repulsion, distance=edges.distances, core=cores, into=builder.receivers, guard=is_in_core
    )
    scales = builder.table("scales", builder.elements, 2).at(builder.species)
    builder.results["priors"] = form(energy, unbound=unbound, repulsion=repulsions, scales=scales)
    return form(energy, learned=learned, unbound=unbound, repulsion=repulsions, scales=scales)


def nuclear_constants(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[pairs] each: the strength in eV Å and the decay in 1/Å, for `nuclear_energy`."""
    decays = np.add.outer(numbers**0.23, numbers**0.23) / _SCREENING_LENGTH
    return _COULOMB * np.outer(numbers, numbers).ravel(), decays.ravel()


def nuclear_energy(distance: Expression, strength: Expression, decay: Expression) -> Expression:
    screening = total(part * exponential(-rate * decay * distance) for part, rate in _SCREENING)
    return strength * rsqrt(distance * distance) * screening


def cubed(value: Expression) -> Expression:
    """Of its positive part, so that two derivatives are continuous."""
    value = relu(value)
    return value * value * value


def smooth_step(x: Expression) -> Expression:
    """Zero below zero and one above one, with two continuous derivatives."""
    x = 1 - relu(1 - relu(x))
    return x * x * x * (10 + x * (6 * x - 15))


def _ramp(value: Expression) -> Expression:
    """max(value, 0), with its corner rounded."""
    beyond = relu(value - _ROUNDING)
    x = (value - beyond) * (1 / _ROUNDING)
    return (cubed(x + 1) - 2 * cubed(x)) * (_ROUNDING / 6) + beyond
