"""What keeps atoms apart below the shortest distance of each pair in the training data.

The core is the screened nuclear repulsion of Ziegler, Biersack and Littmark (ZBL) plus a step of
calibrated height. It sets in just inside that distance, so it leaves the fit alone.

A bare pair, with no third atom in reach, is like nothing in most training data, and may attract even at
that distance. A second step mends this. It sets in just outside, and fades as a third atom comes near.
"""

import numpy as np
import torch
from ase import units
from torch import Tensor

from forcefield.graph import Graph
from forcefield.model.domain import Domain
from ops import gather_nd, scatter_nd

CORE_ONSET, BARE_ONSET = 0.94, 1.04  # as shares of the pair's shortest training distance
_COMPANY_FADE = 0.15  # the outer share of the cutoff, over which a neighbour ceases to count as company

_COULOMB = units.Hartree * units.Bohr  # e² / 4πε₀, eV Å
_SCREENING_LENGTH = 0.46850  # Å
_SCREENING = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))


def switching(distances: Tensor, onsets: Tensor | float) -> tuple[Tensor, Tensor]:
    """A function that rises from zero at `onsets` to one at zero distance, and its slope in 1/Å."""
    depth = (1 - (distances / onsets) ** 2).relu()
    return depth**3, -6 * depth**2 * distances / onsets**2


class Repulsion:
    """Each term gives per-atom energies [atoms] and their sum's slope [edges] in each distance."""

    def __init__(self, domain: Domain, cutoff: float) -> None:
        self.core_heights = np.zeros_like(domain.shortest_distances)  # [elements, elements] eV
        self.bare_heights = np.zeros_like(domain.shortest_distances)
        self._shortest, self._cutoff = domain.shortest_distances, cutoff
        numbers = domain.numbers.astype(np.float64)
        self._strengths = _COULOMB * np.outer(numbers, numbers)
        self._decays = np.add.outer(numbers**0.23, numbers**0.23) / _SCREENING_LENGTH

    def terms(self, graph: Graph, distances: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The terms that are not zero throughout. Most structures have none."""
        shortest = _per_edge(self._shortest, graph.pairs)
        shares, terms = distances / shortest, []
        if (shares < BARE_ONSET).any():
            close = (shares < CORE_ONSET).nonzero()
            if len(close):
                terms.append(self._core(graph, distances, close))
            if self.bare_heights.any():
                terms.append(self._bare(graph, distances, BARE_ONSET * shortest))
        return terms

    def _core(self, graph: Graph, distances: Tensor, close: Tensor) -> tuple[Tensor, Tensor]:
        distance, pairs = gather_nd(distances, close), gather_nd(graph.pairs, close)
        decay = _per_edge(self._decays, pairs)
        parts = [(share * torch.exp(-rate * decay * distance), rate) for share, rate in _SCREENING]
        screening = sum(part for part, _ in parts)
        screening_slope = -decay * sum(part * rate for part, rate in parts)
        coulomb = _per_edge(self._strengths, pairs) / distance
        full = coulomb * screening + _per_edge(self.core_heights, pairs)
        full_slope = coulomb * (screening_slope - screening / distance)
        switch, switch_slope = switching(distance, CORE_ONSET * _per_edge(self._shortest, pairs))
        # Half of a pair's energy goes to each of its two edges.
        energies, slopes = 0.5 * full * switch, 0.5 * (full_slope * switch + full * switch_slope)
        receivers = gather_nd(graph.receivers, close)[:, None]
        return scatter_nd(receivers, energies, graph.species.shape), scatter_nd(
            close, slopes, distances.shape
        )

    def _bare(self, graph: Graph, distances: Tensor, onsets: Tensor) -> tuple[Tensor, Tensor]:
        receivers, width = graph.receivers[:, None], _COMPANY_FADE * self._cutoff
        heights = 0.5 * _per_edge(self.bare_heights, graph.pairs)
        switch, switch_slope = switching(distances, onsets)
        company, company_slope = _smooth_step((self._cutoff - distances) / width)
        steps, neighbors = (
            scatter_nd(receivers, each, graph.species.shape) for each in (heights * switch, company)
        )
        bareness, bareness_slope = _smooth_step(2 - neighbors)
        slopes = gather_nd(bareness, receivers) * heights * switch_slope
        slopes = slopes + gather_nd(steps * bareness_slope, receivers) * company_slope / width
        return steps * bareness, slopes


def _per_edge(table: np.ndarray, pairs: Tensor) -> Tensor:
    return gather_nd(torch.from_numpy(table.ravel()), pairs[:, None])


def _smooth_step(x: Tensor) -> tuple[Tensor, Tensor]:
    """Zero below zero and one above one, with two continuous derivatives; and its slope."""
    x = x.clamp(0, 1)
    return x**3 * (10 - 15 * x + 6 * x**2), 30 * (x * (1 - x)) ** 2
