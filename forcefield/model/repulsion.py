"""What keeps atoms apart below the shortest distance of each pair in the training data.

The core is the screened nuclear repulsion of Ziegler, Biersack and Littmark (ZBL) plus a step of
calibrated height. It sets in just inside that distance, so it leaves the fit alone.

A bare pair, with no third atom in reach, is like nothing in most training data, and may attract even at
that distance. A second step mends this. It sets in just outside, and fades as a third atom comes near.
"""

import numpy as np
from ase import units

from forcefield.model.blueprint import Blueprint, Symbols, plain
from forcefield.model.domain import Domain
from forcefield.model.edges import Edges
from ops.forms import Buffer, Expression, Form, exponential, inverse_root, positive_part, total

TABLE_WIDTH = 5
CORE_ONSET, BARE_ONSET = 0.94, 1.04  # as shares of the pair's shortest training distance
_COMPANY_FADE = 0.15  # the outer share of the cutoff, over which a neighbour ceases to count as company

_COULOMB = units.Hartree * units.Bohr  # e² / 4πε₀, eV Å
_SCREENING_LENGTH = 0.46850  # Å
_SCREENING = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))


class Repulsion:
    def __init__(self, domain: Domain) -> None:
        self.core_heights = np.zeros_like(domain.shortest_distances)  # [elements, elements] eV
        self.bare_heights = np.zeros_like(domain.shortest_distances)
        self._domain = domain

    def table(self) -> np.ndarray:
        """[pairs, TABLE_WIDTH], for `repulsive_energies`."""
        numbers = self._domain.numbers.astype(np.float64)
        strengths = _COULOMB * np.outer(numbers, numbers)
        decays = np.add.outer(numbers**0.23, numbers**0.23) / _SCREENING_LENGTH
        columns = [
            1 / self._domain.shortest_distances,
            self.bare_heights,
            self.core_heights,
            strengths,
            decays,
        ]
        return np.stack(columns, axis=2).reshape(-1, TABLE_WIDTH)


def switching_slope(shares: np.ndarray, onset: float) -> np.ndarray:
    """How fast a step of unit height falls with the distance, as a share of the shortest."""
    return 6 * (1 - (shares / onset) ** 2).clip(min=0) ** 2 * shares / onset**2


def repulsive_energies(blueprint: Blueprint, edges: Edges, table: Buffer, cutoff: float) -> Buffer:
    """[atoms, 1] eV. Half of a pair's energy goes to each of its two edges."""

    def core(distance: Symbols, pair: Symbols) -> list[Symbols]:
        per_shortest, _, height, strength, decay = pair
        screening = total(share * exponential(-rate * decay * distance[0]) for share, rate in _SCREENING)
        full = strength * inverse_root(distance[0] * distance[0]) * screening + height
        return [[0.5 * full * _switching(distance[0] * per_shortest, CORE_ONSET)]]

    def bare(distance: Symbols, pair: Symbols) -> list[Symbols]:
        company = _smooth_step((cutoff - distance[0]) * (1 / (_COMPANY_FADE * cutoff)))
        return [[0.5 * pair[1] * _switching(distance[0] * pair[0], BARE_ONSET), company]]

    def both(cores: Symbols, sums: Symbols) -> list[Symbols]:
        steps, neighbors = sums
        return [[cores[0] + steps * _smooth_step(2 - neighbors)]]

    inputs, indices = [plain(1), plain(TABLE_WIDTH, 0)], (edges.pairs, blueprint.receivers)
    forms = [
        Form(inputs, [plain(1, 1)], core, guard=lambda distance, pair: CORE_ONSET - distance[0] * pair[0]),
        Form(inputs, [plain(2, 1)], bare),
    ]
    sums = [form(edges.distances, table, indices=indices, rows="atoms")[0] for form in forms]
    return Form([plain(1), plain(2)], [plain(1)], both)(*sums)[0]


def _switching(share: Expression, onset: float) -> Expression:
    """Rises from zero at `onset` to one at zero."""
    depth = positive_part(1 - share * share * onset**-2)
    return depth * depth * depth


def _smooth_step(x: Expression) -> Expression:
    """Zero below zero and one above one, with two continuous derivatives."""
    x = 1 - positive_part(1 - positive_part(x))
    return x * x * x * (10 + x * (6 * x - 15))
