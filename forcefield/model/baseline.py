"""The energy that each atom has before the network adds to it.

An atom has its element's reference energy. Where that is a free atom's, a bound atom lies some eV
lower, which the network would be slow to learn. So an atom also gets its element's binding energy,
times a factor that is one among neighbours and falls smoothly to zero as the last of them leaves.

A network that never saw a broken bond to hydrogen makes breaking it far too cheap, and hot dynamics find that
out. So a hydrogen atom that is further from every partner than any in the training data climbs a barrier.
"""

import numpy as np

from forcefield.model.blueprint import Blueprint, Symbols, plain
from forcefield.model.domain import Domain
from forcefield.model.edges import Edges
from ops.forms import Buffer, Expression, Form, positive_part

_REACH = 2.5  # a neighbour counts up to this multiple of its pair's shortest training distance
_TETHER_HEIGHT = 3.0  # eV; less than such a bond's strength, as the network supplies the first part
_TETHER_START, _TETHER_WIDTH = 1.1, 1.0  # times the longest bond in the data, and Å
_TETHER_FADE = 0.3  # of the cutoff, as an atom without neighbours has its reference energy


class Baseline:
    def __init__(self, domain: Domain, cutoff: float) -> None:
        self.references = np.zeros(len(domain.numbers))  # [elements] eV
        self.bindings = np.zeros(len(domain.numbers))  # [elements] eV
        self.state_energies = np.zeros(len(domain.states))  # [states] eV, of a whole frame
        near = domain.shortest_distances.ravel()
        far = np.minimum(_REACH * near, cutoff)
        # Any neighbour at all satisfies a tether that ends at twice the cutoff.
        ends, widths = np.full(len(near), 2 * cutoff), np.full(len(near), cutoff)
        tethers = _TETHER_START * domain.hydrogen_bonds + _TETHER_WIDTH
        if domain.hydrogen_bonds.any() and tethers.max() <= cutoff:
            ends[: len(tethers)], widths[: len(tethers)] = tethers, _TETHER_WIDTH
        columns = far, 1 / (far - near), ends, 1 / widths, cutoff, 1 / (_TETHER_FADE * cutoff)
        self.ramps = np.stack(np.broadcast_arrays(*columns), axis=1)  # [pairs, 6] Å and 1/Å


def freedom(blueprint: Blueprint, edges: Edges, ramps: Buffer) -> Buffer:
    """[atoms, 2]: the share of its binding energy that each atom lacks, and that of the tether's height."""

    def cubed(value: Expression) -> Expression:
        value = positive_part(value)
        return value * value * value

    def neighbor(distance: Symbols, ramp: Symbols) -> list[Symbols]:
        return [
            [cubed((end - distance[0]) * slope) for end, slope in zip(ramp[::2], ramp[1::2], strict=True)]
        ]

    def rule(counts: Symbols) -> list[Symbols]:
        free, loose, alone = (cubed(1 - count) for count in counts)
        return [[free, loose * (1 - alone)]]

    counts = Form([plain(1), plain(6, 0)], [plain(3, 1)], neighbor)(
        edges.distances, ramps, indices=(edges.pairs, blueprint.receivers), rows="atoms"
    )
    return Form([plain(3)], [plain(2)], rule)(*counts)[0]


def unbinding_energy(shares: Symbols, binding: Expression) -> Expression:
    """eV, from an atom's `freedom`. The tether gives way as far as the loss of binding takes over."""
    free, loose = shares
    replaced = positive_part(-binding) - positive_part(-binding - _TETHER_HEIGHT)
    return loose * (_TETHER_HEIGHT - free * replaced) - free * binding
