"""The energy that each atom has before the network adds to it.

An atom has its element's reference energy. Where that is a free atom's, a bound atom lies some eV
lower, which the network would be slow to learn. So an atom also gets its element's binding energy,
times a factor that is one among neighbours and falls smoothly to zero as the last of them leaves.
"""

import numpy as np

from forcefield.model.blueprint import Blueprint, Symbols, plain
from forcefield.model.domain import Domain
from forcefield.model.edges import Edges
from ops.forms import Buffer, Form, positive_part

_REACH = 2.5  # a neighbour counts up to this multiple of its pair's shortest training distance


class Baseline:
    def __init__(self, domain: Domain, cutoff: float) -> None:
        self.references = np.zeros(len(domain.numbers))  # [elements] eV
        self.bindings = np.zeros(len(domain.numbers))  # [elements] eV
        near = domain.shortest_distances.ravel()
        far = np.minimum(_REACH * near, cutoff)
        self.ramps = np.stack([far, 1 / (far - near)], axis=1)  # [pairs, 2] Å and 1/Å


def freedom(blueprint: Blueprint, edges: Edges, ramps: Buffer) -> Buffer:
    """[atoms, 1]: the share of its binding energy that each atom lacks."""

    def neighbor(distance: Symbols, ramp: Symbols) -> list[Symbols]:
        closeness = positive_part((ramp[0] - distance[0]) * ramp[1])
        return [[closeness * closeness * closeness]]

    def rule(count: Symbols) -> list[Symbols]:
        lack = positive_part(1 - count[0])
        return [[lack * lack * lack]]

    counts = Form([plain(1), plain(2, 0)], [plain(1, 1)], neighbor)(
        edges.distances, ramps, indices=(edges.pairs, blueprint.receivers), rows="atoms"
    )
    return Form([plain(1)], [plain(1)], rule)(*counts)[0]
