"""Structures as the model sees them: atoms, and the edges between them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from forcefield.data.frame import Frame
from forcefield.neighbors import Neighbors

_BATCH_COST = 8_000  # of frames evaluated together: enough to amortise a call, and still in cache


@dataclass(frozen=True, eq=False)
class Structure:
    """One frame, ready to join a batch."""

    species: np.ndarray  # [atoms] int64, positions in the model's list of elements
    neighbors: Neighbors
    volume: float  # Å³; zero for a frame that has no stress

    @property
    def cost(self) -> int:
        """Roughly in proportion to the time and the memory that the model needs for it."""
        return len(self.neighbors.senders) + 12 * len(self.species)


class Example(NamedTuple):
    frame: Frame
    structure: Structure


@dataclass(frozen=True, eq=False)
class Graph:
    """A batch of frames."""

    species: Tensor  # [atoms] int64
    frame_of_atom: Tensor  # [atoms] int64
    receivers: Tensor  # [edges] int64, atom numbers within the batch
    senders: Tensor  # [edges] int64
    pairs: Tensor  # [edges] int64, the receiver's species times the number of elements plus the sender's
    vectors: Tensor  # [edges, 3] float64, Å, from receiver to sender
    volumes: Tensor  # [frames] float64, Å³; zero for a frame that has no stress

    @classmethod
    def join(cls, structures: Sequence[Structure], elements: int) -> "Graph":
        sizes = np.array([len(each.species) for each in structures])
        starts = np.repeat(sizes.cumsum() - sizes, [len(each.neighbors.senders) for each in structures])
        species = np.concatenate([each.species for each in structures])
        receivers = np.concatenate([each.neighbors.receivers for each in structures]) + starts
        senders = np.concatenate([each.neighbors.senders for each in structures]) + starts
        return cls(
            species=torch.from_numpy(species),
            frame_of_atom=torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes)),
            receivers=torch.from_numpy(receivers),
            senders=torch.from_numpy(senders),
            pairs=torch.from_numpy(species[receivers] * elements + species[senders]),
            vectors=torch.from_numpy(np.concatenate([each.neighbors.vectors for each in structures])),
            volumes=torch.from_numpy(np.array([each.volume for each in structures], dtype=np.float64)),
        )


def bounded_batches(examples: Iterable[Example]) -> Iterator[list[Example]]:
    """Consecutive examples in groups of bounded cost, or singly if they are large."""
    batch: list[Example] = []
    cost = 0
    for example in examples:
        if batch and cost + example.structure.cost > _BATCH_COST:
            yield batch
            batch, cost = [], 0
        batch.append(example)
        cost += example.structure.cost
    if batch:
        yield batch


def stress_volume(cell: np.ndarray, pbc: np.ndarray) -> float:
    """The volume (Å³) that turns a virial into a stress; zero without periodicity or a full cell."""
    volume = abs(float(np.linalg.det(cell))) if pbc.any() else 0.0
    return volume if volume > 1e-9 else 0.0
