"""The energy that each atom has before the network adds to it. Always float64.

An atom has its element's reference energy. Where that is a free atom's, a bound atom lies some eV
lower, which the network would be slow to learn. So an atom also gets its element's binding energy,
times a factor that is one among neighbours and falls smoothly to zero as the last of them leaves.
"""

import numpy as np
import torch
from torch import Tensor

from forcefield.graph import Graph
from forcefield.model.domain import Domain
from ops import gather_nd, scatter_nd

_REACH = 2.5  # a neighbour counts up to this multiple of its pair's shortest training distance


class Baseline:
    def __init__(self, domain: Domain, cutoff: float) -> None:
        self.references = np.zeros(len(domain.numbers))  # [elements] eV
        self.bindings = np.zeros(len(domain.numbers))  # [elements] eV
        near = domain.shortest_distances.ravel()
        far = np.minimum(_REACH * near, cutoff)
        self._ramps = torch.from_numpy(np.stack([far, 1 / (far - near)], axis=1))

    def __call__(self, graph: Graph, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Per-atom energies [atoms], and their sum's slope [edges] in each distance."""
        species = graph.species[:, None]
        references = gather_nd(torch.from_numpy(self.references), species)
        if not self.bindings.any():
            return references, torch.zeros_like(distances)
        bindings = gather_nd(torch.from_numpy(self.bindings), species)
        lack, closeness, steepness = self._lack_of_neighbors(graph, distances)
        slopes = gather_nd(-9 * bindings * lack**2, graph.receivers[:, None]) * closeness**2 * steepness
        return references + bindings * (1 - lack**3), slopes

    def boundness(self, graph: Graph) -> Tensor:
        """The factor [atoms] of each atom's binding energy."""
        return 1 - self._lack_of_neighbors(graph, graph.vectors.norm(dim=1))[0] ** 3

    def _lack_of_neighbors(self, graph: Graph, distances: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One minus each atom's smooth count of neighbours, at least zero; and each edge's part in it."""
        far, steepness = gather_nd(self._ramps, graph.pairs[:, None]).unbind(dim=1)
        closeness = ((far - distances) * steepness).relu()
        count = scatter_nd(graph.receivers[:, None], closeness**3, graph.species.shape)
        return (1 - count).relu(), closeness, steepness
