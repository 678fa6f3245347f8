"""What a model gives for a batch, and the one place that derives forces and stress."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ops
from forcefield.data.frame import Frame
from forcefield.graph import Example, Graph
from forcefield.model.electrostatics import Electrostatics
from forcefield.result import Result


@dataclass(frozen=True, eq=False)
class Prediction:
    energies: Tensor  # [frames] eV
    atom_energies: Tensor  # [atoms] eV
    forces: Tensor  # [atoms, 3] eV/Å
    virials: Tensor | None  # [frames, 3, 3] eV, minus volume times stress; None if no frame has a volume
    charges: Tensor | None = None  # [atoms] e, with electrostatics
    dipoles: Tensor | None = None  # [frames, 3] e Å, about the origin; meaningless for a periodic frame
    force_uncertainties: np.ndarray | None = None  # [atoms] eV/Å
    novelties: np.ndarray | None = None  # [atoms, features]; see `Uncertainty.novelties`

    def split(self, batch: Sequence[Example]) -> Iterator[tuple[Frame, Result]]:
        """The result for each frame of the batch that this was predicted for."""
        energies, atom_energies, forces = (
            self.energies.numpy(),
            self.atom_energies.numpy(),
            self.forces.numpy(),
        )
        start = 0
        for number, (frame, structure) in enumerate(batch):
            atoms, extras = slice(start, start + len(structure.species)), {}
            start, stress = atoms.stop, None
            if self.virials is not None and structure.volume:
                stress = self.virials.numpy()[number] / -structure.volume
            if self.force_uncertainties is not None:
                extras["force_uncertainty"] = self.force_uncertainties[atoms]
            if self.charges is not None:
                extras["charges"] = self.charges.numpy()[atoms]
            if self.dipoles is not None and not structure.volume:
                extras["dipole"] = self.dipoles.numpy()[number]
            yield (
                frame,
                Result(float(energies[number]), atom_energies[atoms], forces[atoms], stress, **extras),
            )


def derive(graph: Graph, atom_energies: Tensor, edge_gradients: Tensor, atom_virials: Tensor) -> Prediction:
    """Sum energies [atoms], their gradient along each edge [edges, 3] and virials [atoms, 9]."""
    frames, count, zeros = graph.frame_of_atom[:, None], len(graph.volumes), atom_energies.new_zeros
    energies = ops.scatter_nd_add(zeros(count), frames, atom_energies)
    received = ops.scatter_nd_add(zeros((len(frames), 3)), graph.receivers[:, None], edge_gradients)
    sent = ops.scatter_nd_add(zeros((len(frames), 3)), graph.senders[:, None], edge_gradients)
    virials = None
    if graph.has_volume:
        virials = ops.scatter_nd_add(zeros((count, 9)), frames, atom_virials).view(count, 3, 3)
    return Prediction(energies, atom_energies, received - sent, virials)


@dataclass(frozen=True, eq=False)
class LongRange:
    """What electrostatics adds to the network's outputs."""

    charges: Tensor  # [atoms] e
    by_positions: Tensor  # [atoms, 3] eV/Å: the energy's gradient, apart from that along the edges
    by_cells: Tensor | None  # [frames, 3, 3] eV/Å

    def joined(self, prediction: Prediction, graph: Graph) -> Prediction:
        assert graph.positions is not None and graph.cells is not None
        frames, zeros, dtype = (
            graph.frame_of_atom[:, None],
            graph.positions.new_zeros,
            prediction.forces.dtype,
        )
        dipoles = ops.scatter_nd_add(
            zeros(len(graph.cells), 3), frames, self.charges[:, None] * graph.positions
        )
        virials = prediction.virials
        if virials is not None and self.by_cells is not None:
            moments = graph.positions[:, :, None] * self.by_positions[:, None]
            by_strain = ops.scatter_nd_add(graph.cells.mT @ self.by_cells, frames, moments)
            virials = virials - ((by_strain + by_strain.mT) / 2).to(dtype)
        return dataclasses.replace(
            prediction,
            forces=prediction.forces - self.by_positions.to(dtype),
            virials=virials,
            charges=self.charges.to(dtype),
            dipoles=dipoles.to(dtype),
        )


def differentiate(
    graph: Graph, network: Callable[[Graph], tuple[Tensor, ...]], electrostatics: Electrostatics, keep: bool
) -> tuple[Tensor, Tensor, Tensor, LongRange]:
    """Energies [atoms], their gradient along the edges, features, and the rest, by one backward pass.

    `network` gives local energies, heads and features. With `keep`, the results can be differentiated again.
    """
    with torch.inference_mode(False), torch.enable_grad():
        own: dict[str, Any] = {
            name: each.clone()
            for name, each in vars(graph).items()
            if isinstance(each, Tensor) and each.is_inference()
        }
        graph = dataclasses.replace(graph, **own)
        assert graph.positions is not None and graph.cells is not None
        vectors, positions, cells = map(_variable, (graph.vectors, graph.positions, graph.cells))
        local, heads, features = network(dataclasses.replace(graph, vectors=vectors))
        charges, extra = electrostatics(graph, heads, positions, cells)
        energies = local.view(-1) + extra
        gradients, by_positions, by_cells = torch.autograd.grad(
            energies.sum(), (vectors, positions, cells), create_graph=keep, allow_unused=True
        )
    if not keep:
        energies, charges = energies.detach(), charges.detach()
    return energies, gradients, features, LongRange(charges, by_positions, by_cells)


def _variable(tensor: Tensor) -> Tensor:
    """A node of its own, so that a gradient by it leaves out what else depends on the same positions."""
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()
