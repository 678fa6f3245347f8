"""Charges that depend on each atom's surroundings and sum to the total, and their energy.

The network gives each atom a charge, a softness, an electronegativity and a hardness. Charge moves only along
edges, so each molecule stays neutral. The exception is a model whose data have fragments beyond the cutoff:
those show what charge a fragment has, so an atom keeps the charge that it is given. What an ion's charges
lack of its total is dealt out by softness. No charge follows the potential of others.
"""

import functools

import numpy as np
import torch
from torch import Tensor

import ops
from forcefield.data.batch import Batch
from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.model.blocks.builder import Builder
from forcefield.model.blocks.edges import Edges
from forcefield.model.long_range import coulomb
from ops.forms import Buffer, Symbols, form

TERM_RATES = (0.05, 0.25, 0.25, 0.25)  # multipliers of the learning rate, for those four terms
# Further ones for the charges. Only fragments show what they are, so otherwise they stay nearer their start.
_FRAGMENT_RATE, _TRANSFER_RATE = 2.0, 0.4

_WIDTHS_PER_CUTOFF = 3.2  # at the cutoff, the screening is down to 6e-6; within it, the network does the rest
_LEAST_SOFTNESS = 0.01
# Energies and forces cannot tell the charges from their opposites, so they start with a chemist's signs.
_PAULING = np.full(119, 1.4)  # by atomic number; that of a metal, but for these
_PAULING[[1, 5, 6, 7, 8, 9]] = 2.2, 2.0, 2.5, 3.0, 3.4, 4.0
_PAULING[[14, 15, 16, 17, 34, 35, 53]] = 1.9, 2.2, 2.6, 3.2, 2.5, 3.0, 2.7
_FIRST_CHARGES = 0.3 * (_PAULING[6] - _PAULING)  # e


def table(numbers: np.ndarray, has_fragments: bool, version: int) -> np.ndarray:
    """[elements, 3], for `with_transfers`."""
    rate = 1.0 if version == 1 else _FRAGMENT_RATE if has_fragments else _TRANSFER_RATE
    return np.column_stack(np.broadcast_arrays(_FIRST_CHARGES[numbers], float(has_fragments), rate))


def with_transfers(builder: Builder, edges: Edges, terms: Buffer, cutoff: float) -> Buffer:
    """The network's `terms` [atoms, 4], with each atom's charge as the first."""

    def transfer(own: Symbols, other: Symbols, distance: Symbols) -> Symbols:
        nearness = 1 - distance[0] * distance[0] * cutoff**-2
        cube = nearness * nearness * nearness
        return [(own[0] - other[0]) * cube * cube * 0.5]

    def chosen(terms: Symbols, own: Symbols, received: Symbols, element: Symbols) -> Symbols:
        return [element[1] * own[0] + (1 - element[1]) * received[0], *terms[1:]]

    element = builder.table("charges", builder.elements, 3).at(builder.species)
    own = form(lambda terms, element: [element[2] * terms[0] + element[0]], terms=terms, element=element)
    ends = own.at(builder.receivers), own.at(builder.senders)
    received = form(transfer, own=ends[0], other=ends[1], distance=edges.distances, into=builder.receivers)
    return form(chosen, terms=terms, own=own, received=received, element=element)


def check(frame: Frame, cutoff: float) -> None:
    if frame.pbc.any() and not frame.pbc.all():
        raise InputError(
            f"pbc is {frame.pbc.tolist()}, but electrostatics needs all directions periodic or none. Add "
            "vacuum and make all periodic"
        )
    if frame.pbc.all():
        coulomb.mesh_shape(np.linalg.norm(frame.cell, axis=1), cutoff / _WIDTHS_PER_CUTOFF)
    elif len(frame.numbers) > coulomb.MOST_OPEN_ATOMS:
        raise InputError(
            f"electrostatics takes at most {coulomb.MOST_OPEN_ATOMS} atoms without periodicity, not "
            f"{len(frame.numbers)}. Put them in a periodic box"
        )


def outputs(
    batch: Batch, terms: Tensor, cutoff: float, force_scale: float, version: int
) -> dict[str, Tensor]:
    """Each atom's energy in eV, charge in e and part of the dipole in e Å, from its `terms` [atoms, 4]."""
    assert batch.charges is not None and batch.positions is not None
    frames, (own, softness, negativity, hardness) = batch.frame_of_atom[:, None], terms.unbind(dim=1)
    softness = torch.nn.functional.softplus(softness) + _LEAST_SOFTNESS
    both = torch.stack([own, softness], dim=1)
    sums = ops.scatter_nd_add(terms.new_zeros(len(batch.charges), 2), frames, both)
    lack = softness * ops.gather_nd((batch.charges.to(terms.dtype) - sums[:, 0]) / sums[:, 1], frames)
    # Among neutral fragments, dealing out the lack would carry charge over any distance. Training shrinks it.
    excess = lack * ((batch.charges == 0) & (version > 1))[batch.frame_of_atom]
    acting, charges = own + (lack - excess), own + lack
    on_site = (negativity + hardness * acting) * acting * force_scale
    energies = on_site + _coulomb(batch, acting, cutoff / _WIDTHS_PER_CUTOFF)
    dipoles = charges[:, None] * batch.positions
    return {"energies": energies, "charges": charges, "dipole": dipoles, "charge_excess": excess}


def _coulomb(batch: Batch, charges: Tensor, width: float) -> Tensor:
    assert batch.positions is not None and batch.cells is not None
    sizes, is_open = np.bincount(batch.frame_of_atom.cpu().numpy()), batch.volumes.detach().cpu().numpy() == 0
    starts, energies = sizes.cumsum() - sizes, torch.zeros_like(charges)
    if is_open.any():
        pairs = [start + _pairs(size) for start, size in zip(starts[is_open], sizes[is_open], strict=True)]
        joined = torch.from_numpy(np.concatenate(pairs)).to(charges.device)
        energies = coulomb.open_energies(charges, batch.positions, joined, width)
    if is_open.all():
        return energies
    parts, own, places = ([*each.split(sizes.tolist())] for each in (energies, charges, batch.positions))
    for frame in np.flatnonzero(~is_open):
        parts[frame] = coulomb.periodic_energies(own[frame], places[frame], batch.cells[frame], width)
    return torch.cat(parts)


def _pairs(atoms: int) -> np.ndarray:
    """[pairs, 2]"""
    return (_few_pairs if atoms < 200 else _few_pairs.__wrapped__)(atoms)


@functools.cache
def _few_pairs(atoms: int) -> np.ndarray:
    return np.stack(np.triu_indices(atoms, 1), axis=1)
