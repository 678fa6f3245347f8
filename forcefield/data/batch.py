"""Structures as a network sees them: atoms, and the edges between them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from forcefield.data.frame import Frame
from forcefield.data.neighbors import Neighbors
from forcefield.data.properties import PROPERTIES, Prediction

BATCH_COST = 25_000  # of frames evaluated together: enough to amortise a call


def cost_of(atoms: int, edges: int) -> int:
    """Roughly in proportion to the time and the memory that a network needs for them."""
    return edges + 12 * atoms


@dataclass(frozen=True, eq=False)
class Graph:
    """A frame with its edges, ready to join a batch."""

    frame: Frame
    species: np.ndarray  # [atoms] int64, positions in the model's list of elements
    neighbors: Neighbors
    volume: float = 0.0  # Å³; zero for a frame that has no stress
    state: int = 0  # the position of its charge and spin among the model's
    is_local: bool = True  # otherwise the network also needs positions and cells
    correction: Prediction | None = None  # an energy, forces and a stress to add to the network's

    @property
    def cost(self) -> int:
        atoms = len(self.species)
        pairs = 0 if self.is_local or self.volume else atoms**2 // 8
        return cost_of(atoms, len(self.neighbors.senders)) + pairs


@dataclass(frozen=True, eq=False)
class Batch:
    """The atoms of several frames, one after another. Each pair within the cutoff has an edge each way."""

    numbers: Tensor  # [atoms] int64, atomic numbers
    species: Tensor  # [atoms] int64, positions in the model's list of elements
    frame_of_atom: Tensor  # [atoms] int64
    receivers: Tensor  # [edges] int64, positions among the atoms, sorted
    senders: Tensor  # [edges] int64
    vectors: Tensor  # [edges, 3] Å, from the receiver to the sender's image
    volumes: Tensor  # [frames] float64, Å³; zero for a frame that has no stress
    states: Tensor  # [frames] int64, positions in the model's list of charges and spins; -1 for a free atom
    has_volume: bool = False  # any frame; asking `volumes` would wait for a GPU
    owned: int | None = None  # only so many atoms' energies count, and the rest are an engine's ghosts
    correction: Prediction | None = None  # those of the graphs, joined
    # For a network that is not local, in float64:
    positions: Tensor | None = None  # [atoms, 3] Å
    cells: Tensor | None = None  # [frames, 3, 3] Å
    charges: Tensor | None = None  # [frames] e

    @classmethod
    def of(cls, graphs: Sequence[Graph]) -> "Batch":
        sizes = np.array([len(each.species) for each in graphs])
        frames, near = [each.frame for each in graphs], [each.neighbors for each in graphs]
        arrays = {
            "numbers": _joined([each.numbers for each in frames]).astype(np.int64, copy=False),
            "species": _joined([each.species for each in graphs]),
            "frame_of_atom": np.arange(len(sizes)).repeat(sizes),
            "receivers": _joined([each.receivers for each in near]),
            "senders": _joined([each.senders for each in near]),
            "vectors": _joined([each.vectors for each in near]),
            "volumes": np.array([each.volume for each in graphs], dtype=np.float64),
            "states": np.array([each.state for each in graphs], dtype=np.int64),
        }
        if len(graphs) > 1:
            starts = (sizes.cumsum() - sizes).repeat([len(each.senders) for each in near])
            arrays["receivers"] += starts
            arrays["senders"] += starts
        if not graphs[0].is_local:
            arrays["positions"] = np.concatenate([each.positions for each in frames], dtype=np.float64)
            arrays["cells"] = np.array([each.cell for each in frames], np.float64)
            arrays["charges"] = np.array([each.charge for each in frames], np.float64)
        tensors = {name: torch.from_numpy(each) for name, each in arrays.items()}
        has_volume, correction = any(each.volume for each in graphs), None
        if graphs[0].correction:
            correction = joined_corrections([each.correction for each in graphs])
        return cls(has_volume=has_volume, owned=None, correction=correction, **tensors)


def joined_corrections(parts: Sequence[Any]) -> Prediction:
    """From the arrays of each frame to the tensors of a batch."""
    return Prediction(
        energy=torch.tensor([each.energy for each in parts], dtype=torch.float64),
        forces=torch.from_numpy(np.concatenate([each.forces for each in parts])),
        stress=torch.from_numpy(np.array([each.stress for each in parts])),
    )


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(arrays[0]) if len(arrays) == 1 else np.concatenate(arrays)


def split(prediction: Prediction, graphs: Sequence[Graph]) -> Iterator[tuple[Frame, Prediction]]:
    """From the tensors of a batch to the arrays of each frame, less the properties that it cannot have."""
    arrays = [(PROPERTIES[name], each.numpy()) for name, each in vars(prediction).items()]
    start = 0
    for number, graph in enumerate(graphs):
        atoms = slice(start, start := start + len(graph.species))
        own = {
            kind.name: array[atoms]
            if kind.per_atom
            else array[number]
            if kind.shape
            else float(array[number])
            for kind, array in arrays
            if kind.exists_at(graph.volume)
        }
        yield graph.frame, Prediction(**own)


class _HasCost(Protocol):
    @property
    def cost(self) -> int: ...


_Item = TypeVar("_Item", bound=_HasCost)


def bounded_batches(graphs: Iterable[_Item], limit: int = BATCH_COST) -> Iterator[list[_Item]]:
    """Consecutive graphs in groups of bounded cost, or singly if they are large."""
    group: list[_Item] = []
    cost = 0
    for graph in graphs:
        if group and cost + graph.cost > limit:
            yield group
            group, cost = [], 0
        group.append(graph)
        cost += graph.cost
    if group:
        yield group
