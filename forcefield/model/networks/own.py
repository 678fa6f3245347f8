"""A user's own network as a potential holds it: with binding energies, and without its untrained heads."""

from collections.abc import Mapping

import numpy as np
import torch
from ase.data import covalent_radii
from torch import Tensor

import ops
from forcefield.data.batch import Batch
from forcefield.data.frame import Frame
from forcefield.model.base import BindingModel, Model, checked_outputs

_LARGEST_RADIUS = 0.3  # of the cutoff


def binding_radii(numbers: np.ndarray, cutoff: float) -> np.ndarray:
    """[elements] Å. A neighbour binds fully from the sum of two of these."""
    return covalent_radii[numbers].clip(max=_LARGEST_RADIUS * cutoff)


class OwnNetwork(BindingModel):
    """An atom whose free energy is known gets its binding energy, and that of `inner`, from neighbours."""

    table: Tensor  # [elements, 3]: the covalent radius, the binding energy, and 1 if the free atom is known

    def __init__(self, inner: Model, numbers: np.ndarray) -> None:
        super().__init__()
        self.inner, self.heads, self.cutoff = inner, tuple(inner.heads), inner.cutoff
        self.receptive_field, self.is_local = inner.receptive_field, inner.is_local
        self._bindings, self.is_known = np.zeros(len(numbers)), np.zeros(len(numbers), bool)
        radii = binding_radii(numbers, self.cutoff)
        self.register_buffer("table", torch.tensor(np.outer(radii, [1, 0, 0])).float(), persistent=False)

    @property
    def bindings(self) -> np.ndarray:
        return self._bindings

    def set_bindings(self, bindings: np.ndarray, is_known: np.ndarray) -> None:
        """The energies are rounded as the table is, so that they cancel for a free atom."""
        self._bindings, self.is_known = bindings.astype(np.float32).astype(float), self.is_known | is_known
        self.table[:, 1:] = torch.from_numpy(np.column_stack([self.bindings, self.is_known]))

    def unbound(self, batch: Batch) -> Tensor:
        """[atoms]: 1 without neighbours, falling smoothly to 0 with one at the length of a bond."""
        radii = self.table[batch.species, 0]
        ramps = self.cutoff - radii[batch.receivers] - radii[batch.senders]
        bonds = ((self.cutoff - batch.vectors.norm(dim=1)) / ramps).relu() ** 3
        return (1 - ops.scatter_nd_add(torch.zeros_like(radii), batch.receivers[:, None], bonds)).relu() ** 3

    def forward(self, batch: Batch) -> Mapping[str, Tensor]:
        outputs = checked_outputs(self.inner, batch)
        energies = outputs["energies"]
        if self.is_known.any():
            _, bindings, is_known = self.table[batch.species].unbind(1)
            faded = unbound = is_known * self.unbound(batch)
            if not self.is_local:  # an atom without neighbours still feels the rest of its frame
                faded = unbound * (torch.bincount(batch.frame_of_atom) == 1)[batch.frame_of_atom]
            energies = (1 - faded) * energies - unbound * bindings
        return {"energies": energies, **{name: outputs[name] for name in self.heads}}

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        _, bindings, is_known = self.table[batch.species].unbind(1)
        return {"priors": -is_known * self.unbound(batch) * bindings}

    def check(self, frame: Frame) -> None:
        self.inner.check(frame)
