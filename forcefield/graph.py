"""Structures as the model sees them: atoms, and the edges between them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from forcefield.data.frame import Frame
from forcefield.neighbors import Neighbors

BATCH_COST = 25_000  # of frames evaluated together: enough to amortise a call


def cost_of(atoms: int, edges: int) -> int:
    """Roughly in proportion to the time and the memory that the model needs for them."""
    return edges + 12 * atoms


class Geometry(NamedTuple):
    """What only electrostatics needs of a frame."""

    positions: np.ndarray  # [atoms, 3] Å
    cell: np.ndarray  # [3, 3] Å
    charge: float  # e


@dataclass(frozen=True, eq=False)
class Structure:
    """One frame, ready to join a batch."""

    species: np.ndarray  # [atoms] int64, positions in the model's list of elements
    neighbors: Neighbors
    volume: float  # Å³; zero for a frame that has no stress
    state: int = 0  # its position among the model's
    geometry: Geometry | None = None

    @property
    def cost(self) -> int:
        atoms = len(self.species)
        pairs = 0 if self.geometry is None or self.volume else atoms**2 // 8
        return cost_of(atoms, len(self.neighbors.senders)) + pairs


class Example(NamedTuple):
    frame: Frame
    structure: Structure


@dataclass(frozen=True, eq=False)
class Graph:
    """A batch of frames."""

    species: Tensor  # [atoms] int64
    frame_of_atom: Tensor  # [atoms] int64
    receivers: Tensor  # [edges] int64, atom numbers within the batch, sorted
    senders: Tensor  # [edges] int64
    vectors: Tensor  # [edges, 3] float64, Å, from receiver to sender
    volumes: Tensor  # [frames] float64, Å³; zero for a frame that has no stress
    states: Tensor  # [frames] int64
    has_volume: bool  # any frame; asking `volumes` would wait for a GPU
    # With electrostatics, in float64:
    positions: Tensor | None = None  # [atoms, 3] Å
    cells: Tensor | None = None  # [frames, 3, 3] Å
    charges: Tensor | None = None  # [frames] e

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Graph":
        return cls.join([each.structure for each in examples])

    @classmethod
    def join(cls, structures: Sequence[Structure]) -> "Graph":
        sizes = np.array([len(each.species) for each in structures])
        near = [each.neighbors for each in structures]
        receivers, senders = (
            _joined([each.receivers for each in near]),
            _joined([each.senders for each in near]),
        )
        if len(structures) > 1:
            starts = (sizes.cumsum() - sizes).repeat([len(each.senders) for each in near])
            receivers, senders = receivers + starts, senders + starts
        extras = {}
        if geometries := [each.geometry for each in structures if each.geometry]:
            positions, cells, charges = zip(*geometries, strict=True)
            arrays = {"positions": np.concatenate(positions), "cells": cells, "charges": charges}
            extras = {name: torch.from_numpy(np.array(each, np.float64)) for name, each in arrays.items()}
        return cls(
            species=torch.from_numpy(_joined([each.species for each in structures])),
            frame_of_atom=torch.from_numpy(np.arange(len(sizes)).repeat(sizes)),
            receivers=torch.from_numpy(receivers),
            senders=torch.from_numpy(senders),
            vectors=torch.from_numpy(_joined([each.vectors for each in near])),
            volumes=torch.from_numpy(np.array([each.volume for each in structures], dtype=np.float64)),
            states=torch.from_numpy(np.array([each.state for each in structures], dtype=np.int64)),
            has_volume=any(each.volume for each in structures),
            **extras,
        )


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


class _HasStructure(Protocol):
    @property
    def structure(self) -> Structure: ...


_Item = TypeVar("_Item", bound=_HasStructure)


def bounded_batches(examples: Iterable[_Item], limit: int = BATCH_COST) -> Iterator[list[_Item]]:
    """Consecutive examples in groups of bounded cost, or singly if they are large."""
    batch: list[_Item] = []
    cost = 0
    for example in examples:
        if batch and cost + example.structure.cost > limit:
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
