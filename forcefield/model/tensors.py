"""Batches of structures that users give as torch tensors, and what they get back."""

import dataclasses
from collections import namedtuple
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from ase.data import chemical_symbols
from torch import Tensor

import ops
from forcefield.data.batch import Batch, Graph
from forcefield.data.frame import Frame
from forcefield.data.properties import OTHER_LABELS, Prediction
from forcefield.errors import InputError

# A tuple, as torch's transforms and checks take those. Its first fields keep their places.
_FIELDS = ["energy", "energies", "forces", "stress", "charges", "dipole"]
_FIELDS += [row.name for row in OTHER_LABELS if row.name not in _FIELDS]
Outputs = namedtuple("Outputs", _FIELDS)  # type: ignore[misc]


def differentiable_batch(
    prepare: Callable[[Frame], Graph],
    numbers: Any,
    positions: Any,
    sizes: Any,
    cells: Any,
    pbc: Any,
    charge: Any,
    spin: Any,
) -> Batch:
    """A batch on the CPU, whose vectors and volumes follow `positions` and `cells` in autograd."""
    numbers = _whole(numbers, "numbers")
    sizes = _whole([len(numbers)] if sizes is None else sizes, "sizes")
    if sizes.sum() != len(numbers) or not len(sizes) or sizes.min() < 1:
        raise InputError(f"sizes must be positive and add up to the {len(numbers)} atoms, not {sizes}.")
    if len(unknown := numbers[(numbers < 1) | (numbers >= len(chemical_symbols))]):
        raise InputError(f"numbers must be atomic numbers, but one is {unknown[0]}.")
    pbc = _shaped(cells is not None if pbc is None else pbc, "pbc", (len(sizes), 3), torch.bool)
    cells = _shaped(np.zeros((3, 3)) if cells is None else cells, "cells", (len(sizes), 3, 3), torch.float64)
    positions = _shaped(positions, "positions", (len(numbers), 3), torch.float64)

    charges = _shaped(charge, "charge", (len(sizes),), torch.float64).tolist()
    spins = [None] * len(sizes) if spin is None else _shaped(spin, "spin", sizes.shape, torch.double).tolist()
    frames = _frames(numbers, positions.detach().numpy(), sizes, cells.detach().numpy(), pbc.numpy())
    graphs = [
        prepare(dataclasses.replace(frame, charge=own, spin=multiplicity))
        for frame, own, multiplicity in zip(frames, charges, spins, strict=True)
    ]
    batch = Batch.of(graphs)
    images = torch.from_numpy(np.concatenate([*map(_images, graphs)]))
    edge_cells = ops.gather_nd(cells, batch.frame_of_atom[batch.receivers, None])
    ends, starts = (ops.gather_nd(positions, each[:, None]) for each in (batch.senders, batch.receivers))
    vectors = ends - starts + (images[:, :, None] * edge_cells).sum(dim=1)
    determinants = (torch.linalg.cross(cells[:, 0], cells[:, 1]) * cells[:, 2]).sum(dim=1)
    volumes = determinants.abs() * (batch.volumes > 0)
    whole = {} if batch.positions is None else {"positions": positions, "cells": cells}
    return dataclasses.replace(batch, vectors=vectors, volumes=volumes, **whole)


def _frames(
    numbers: np.ndarray, positions: np.ndarray, sizes: np.ndarray, cells: np.ndarray, pbc: np.ndarray
) -> Iterator[Frame]:
    starts = sizes.cumsum()[:-1]
    for number, parts in enumerate(zip(np.split(numbers, starts), np.split(positions, starts), strict=True)):
        yield Frame(parts[0], parts[1], cells[number], pbc[number], origin=f"frame {number}")


def _images(graph: Graph) -> np.ndarray:
    """[edges, 3]: how many of each lattice vector an edge spans."""
    frame, near = graph.frame, graph.neighbors
    offsets = near.vectors - (frame.positions[near.senders] - frame.positions[near.receivers])
    return np.round(offsets @ np.linalg.pinv(np.where(frame.pbc[:, None], frame.cell, 0)))


def _whole(values: Any, name: str) -> np.ndarray:
    array = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InputError(f"{name} must be one row of integers, not {array.dtype} of shape {[*array.shape]}.")
    return array.astype(np.int64)


def _shaped(values: Any, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Apart from positions, one value may serve all frames."""
    tensor = (values if isinstance(values, Tensor) else torch.tensor(np.asarray(values))).cpu().to(dtype)
    allowed = {"positions": [shape], "cells": [shape, shape[1:]]}.get(name, [shape, shape[1:], ()])
    if tensor.shape not in allowed:
        raise InputError(f"{name} must have the shape {[*shape]}, not {[*tensor.shape]}.")
    return tensor.expand(shape)


def outputs_of(prediction: Prediction) -> Outputs:
    return Outputs(*(getattr(prediction, name) for name in _FIELDS))
