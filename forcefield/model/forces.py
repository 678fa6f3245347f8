"""From what any network gives to energies, forces and stress."""

from collections.abc import Collection

import torch
from torch import Tensor

import ops
from forcefield.data.batch import Batch
from forcefield.data.properties import PROPERTIES, Prediction
from forcefield.model.base import Derivatives

PER_ATOM_PARTS = ("energies", "stresses")


def derive(batch: Batch, gradient: Derivatives, wanted: Collection[str] = ()) -> Prediction:
    """In the precision of `gradient`. It has `stresses` only if they are `wanted`.

    A batch's correction has no parts per atom, so with one there are neither `energies` nor `stresses`.
    """
    atoms, frames, by_vectors = len(batch.species), len(batch.volumes), gradient.by_vectors
    values = {
        name: each if PROPERTIES[name].per_atom else _sum(each, batch.frame_of_atom, frames)
        for name, each in gradient.outputs.items()
        if name in PROPERTIES
    }
    values["energy"] = _sum(values["energies"], batch.frame_of_atom, frames)
    values["forces"] = _sum(by_vectors, batch.receivers, atoms) - _sum(by_vectors, batch.senders, atoms)
    if gradient.by_positions is not None:
        values["forces"] = values["forces"] - gradient.by_positions.to(by_vectors.dtype)
    if batch.has_volume:
        volumes = torch.where(batch.volumes > 0, batch.volumes, torch.inf).to(by_vectors.dtype)[:, None, None]
        by_strain = _by_strain(batch, gradient, is_shared="stresses" in wanted)
        values["stress"] = _sum(by_strain, batch.frame_of_atom, frames) / volumes
        if "stresses" in wanted:
            values["stresses"] = by_strain / volumes[batch.frame_of_atom]
    if batch.correction:
        values = {name: each for name, each in values.items() if name not in PER_ATOM_PARTS}
        for name in values.keys() & vars(batch.correction):
            values[name] = values[name] + getattr(batch.correction, name).to(by_vectors.dtype)
    return Prediction(**values)


def _by_strain(batch: Batch, gradient: Derivatives, is_shared: bool) -> Tensor:
    """[atoms, 3, 3] eV. An edge's part goes to its receiver, or `is_shared` by its two atoms."""
    atoms, by_vectors = len(batch.species), gradient.by_vectors
    if gradient.by_strain is not None and not is_shared:
        return gradient.by_strain.view(atoms, 3, 3)
    moments = batch.vectors.to(by_vectors.dtype)[:, :, None] * by_vectors[:, None]
    parts = _sum(moments, batch.receivers, atoms)
    if is_shared:
        parts = (parts + _sum(moments, batch.senders, atoms)) / 2
    if gradient.by_positions is not None:
        # The long-range part belongs to no single atom, so all have an equal share.
        assert batch.positions is not None and batch.cells is not None and gradient.by_cells is not None
        moments = batch.positions[:, :, None] * gradient.by_positions[:, None]
        whole = _sum(moments, batch.frame_of_atom, len(batch.cells)) + batch.cells.mT @ gradient.by_cells
        shares = (whole / torch.bincount(batch.frame_of_atom)[:, None, None]).to(parts.dtype)
        parts = parts + ops.gather_nd(shares, batch.frame_of_atom[:, None])
    return (parts + parts.mT) / 2


def _sum(values: Tensor, index: Tensor, count: int) -> Tensor:
    return ops.scatter_nd_add(values.new_zeros((count, *values.shape[1:])), index[:, None], values)
