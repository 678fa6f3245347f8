"""A whole force field, and the one place that derives forces and stress."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import ops
from forcefield.data.frame import Frame
from forcefield.errors import InputError, located
from forcefield.graph import Example, Graph, Structure, bounded_batches, stress_volume
from forcefield.model.baseline import Baseline
from forcefield.model.domain import Domain
from forcefield.model.network import Network
from forcefield.model.repulsion import Repulsion
from forcefield.model.settings import Architecture, Backend
from forcefield.neighbors import Neighbors, find_neighbors
from forcefield.result import Result


@dataclass(frozen=True, eq=False)
class Prediction:
    """For a batch, in float64."""

    energies: Tensor  # [frames] eV
    atom_energies: Tensor  # [atoms] eV
    forces: Tensor  # [atoms, 3] eV/Å
    virials: Tensor | None  # [frames, 3, 3] eV, minus volume times stress; None if no frame has a volume

    def split(self, batch: Sequence[Example]) -> Iterator[tuple[Frame, Result]]:
        """The result for each frame of the batch that this was predicted for."""
        energies, atom_energies, forces = (
            self.energies.numpy(),
            self.atom_energies.numpy(),
            self.forces.numpy(),
        )
        start = 0
        for number, (frame, structure) in enumerate(batch):
            atoms = slice(start, start + len(structure.species))
            start = atoms.stop
            stress = None
            if self.virials is not None and structure.volume:
                stress = self.virials.numpy()[number] / -structure.volume
            yield frame, Result(float(energies[number]), atom_energies[atoms], forces[atoms], stress)


def derive(graph: Graph, atom_energies: Tensor, edge_gradients: Tensor) -> Prediction:
    """Sum per-atom energies [atoms] and their gradient along each edge [edges, 3] into observables."""
    atom_energies, edge_gradients = atom_energies.double(), edge_gradients.double()
    frames, receivers, senders = (
        each[:, None] for each in (graph.frame_of_atom, graph.receivers, graph.senders)
    )
    zeros = atom_energies.new_zeros
    energies = ops.scatter_nd_add(zeros(graph.volumes.shape), frames, atom_energies)
    forces = ops.scatter_nd_add(zeros((len(frames), 3)), receivers, edge_gradients)
    forces = ops.scatter_nd_add(forces, senders, -edge_gradients)
    virials = None
    if graph.volumes.any():
        products = edge_gradients[:, :, None] * graph.vectors[:, None, :]
        virials = ops.scatter_nd_add(zeros((len(energies), 3, 3)), ops.gather_nd(frames, receivers), products)
        virials = -0.5 * (virials + virials.mT)
    return Prediction(energies, atom_energies, forces, virials)


class Potential(nn.Module):
    """The network, plus reference energies and a repulsive core.

    `elements`, `cutoff` and `predict` are public. The other members serve this package, and may change.
    """

    def __init__(
        self, architecture: Architecture, domain: Domain, seed: int = 0, backend: Backend = "auto"
    ) -> None:
        super().__init__()
        self.domain = domain
        self.network = Network(architecture, domain, seed, backend)
        # Not modules, so that `.float()` cannot round them.
        self.baseline = Baseline(domain, architecture.cutoff)
        self.repulsion = Repulsion(domain, architecture.cutoff)

    @property
    def elements(self) -> list[str]:
        return self.domain.symbols

    @property
    def cutoff(self) -> float:
        """Å, of one layer."""
        return self.network.architecture.cutoff

    def forward(self, graph: Graph) -> Prediction:
        learned, prior = self.network(graph), self.prior(graph)
        return derive(graph, learned[0] + prior[0], learned[1] + prior[1])

    def get_extra_state(self) -> Tensor:
        """The numbers besides the weights that predictions depend on."""
        domain, baseline, repulsion = self.domain, self.baseline, self.repulsion
        parts: list[Any] = [self.cutoff, domain.numbers, domain.shortest_distances, domain.force_scale]
        parts += [baseline.references, baseline.bindings, repulsion.core_heights, repulsion.bare_heights]
        return torch.from_numpy(np.concatenate(parts, axis=None))

    def set_extra_state(self, state: Tensor) -> None:
        if not torch.equal(state, self.get_extra_state()):
            raise InputError("These weights belong to another model. Open its file with forcefield.load.")

    def prior(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """What has no weights: energies [atoms] in float64, and their sum's gradient [edges, 3]."""
        distances = torch.linalg.vector_norm(graph.vectors, dim=1)
        energies, slopes = self.baseline(graph, distances)
        for term in self.repulsion.terms(graph, distances):
            energies, slopes = energies + term[0], slopes + term[1]
        return energies, (slopes / distances)[:, None] * graph.vectors

    def predict(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Result]]:
        """Each frame with its result, in order. Frames are read and evaluated a batch at a time."""
        return self.predict_prepared(map(self.prepare, frames))

    def prepare(self, frame: Frame, neighbors: Neighbors | None = None) -> Example:
        """Check that the model can describe `frame`, and find its edges at the cutoff unless given."""
        with located(frame.origin):
            neighbors = neighbors or find_neighbors(frame.positions, frame.cell, frame.pbc, self.cutoff)
            species = self.domain.species(frame)
        return Example(frame, Structure(species, neighbors, stress_volume(frame.cell, frame.pbc)))

    def graph(self, batch: Sequence[Example]) -> Graph:
        return Graph.join([each.structure for each in batch], len(self.domain.numbers))

    def predict_prepared(self, examples: Iterable[Example]) -> Iterator[tuple[Frame, Result]]:
        for batch in bounded_batches(examples):
            with torch.no_grad():
                prediction = self(self.graph(batch))
            yield from prediction.split(batch)
