"""Charges that depend on each atom's surroundings and sum to the total, and their energy.

The network gives each atom a charge, a softness, an electronegativity and a hardness. What the charges
lack of the total is dealt out by softness. No charge follows the potential of others, so distant ions keep
theirs.
"""

import functools

import numpy as np
import torch
from torch import Tensor

import ops
from forcefield.errors import InputError
from forcefield.graph import Geometry, Graph
from forcefield.model import coulomb
from forcefield.model.domain import Domain

HEADS = (0.05, 0.25, 0.25, 0.25)  # how fast each of those four learns

_WIDTHS_PER_CUTOFF = 3.2  # at the cutoff, the screening is down to 6e-6; within it, the network does the rest
_LEAST_SOFTNESS = 0.01
# Energies and forces cannot tell the charges from their opposites, so they start with a chemist's signs.
_FIRST_CHARGE = 0.3  # e per unit of electronegativity
_METAL = 1.4
_PAULING = {
    1: 2.2,
    5: 2.0,
    6: 2.5,
    7: 3.0,
    8: 3.4,
    9: 4.0,
    14: 1.9,
    15: 2.2,
    16: 2.6,
    17: 3.2,
    34: 2.5,
    35: 3.0,
    53: 2.7,
}


class Electrostatics:
    def __init__(self, domain: Domain, cutoff: float) -> None:
        self._width, self._force_scale = cutoff / _WIDTHS_PER_CUTOFF, domain.force_scale
        negativities = np.array([_PAULING.get(number, _METAL) for number in domain.numbers.tolist()])
        self._first_charges = _FIRST_CHARGE * (_PAULING[6] - negativities)

    def check(self, geometry: Geometry, pbc: np.ndarray) -> None:
        if pbc.any() and not pbc.all():
            raise InputError(
                f"pbc is {pbc.tolist()}, but electrostatics needs all directions periodic or none. Add "
                "vacuum and make all periodic"
            )
        if pbc.all():
            coulomb.mesh_shape(np.linalg.norm(geometry.cell, axis=1), self._width)
        elif len(geometry.positions) > coulomb.MOST_OPEN_ATOMS:
            raise InputError(
                f"electrostatics takes at most {coulomb.MOST_OPEN_ATOMS} atoms without periodicity, not "
                f"{len(geometry.positions)}. Put them in a periodic box"
            )

    def __call__(
        self, graph: Graph, heads: Tensor, positions: Tensor, cells: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Charges [atoms] in e and their energies [atoms] in eV, from the network's `heads` [atoms, 4]."""
        assert graph.charges is not None
        frames, (own, softness, negativity, hardness) = graph.frame_of_atom[:, None], heads.unbind(dim=1)
        own = own + torch.from_numpy(self._first_charges).to(heads)[graph.species]
        softness = torch.nn.functional.softplus(softness) + _LEAST_SOFTNESS
        sums = ops.scatter_nd_add(heads.new_zeros(len(cells), 2), frames, torch.stack([own, softness], dim=1))
        charges = own + softness * ops.gather_nd(
            (graph.charges.to(heads.dtype) - sums[:, 0]) / sums[:, 1], frames
        )
        on_site = (negativity + hardness * charges) * charges * self._force_scale
        return charges, on_site + self._coulomb(graph, charges, positions, cells)

    def _coulomb(self, graph: Graph, charges: Tensor, positions: Tensor, cells: Tensor) -> Tensor:
        sizes, is_periodic = (
            np.bincount(graph.frame_of_atom.cpu().numpy()),
            graph.volumes.detach().cpu().numpy() > 0,
        )
        starts, energies = sizes.cumsum() - sizes, torch.zeros_like(charges)
        if not is_periodic.all():
            pairs = [
                start + _pairs(size)
                for start, size in zip(starts[~is_periodic], sizes[~is_periodic], strict=True)
            ]
            energies = coulomb.open_energies(
                charges, positions, torch.from_numpy(np.concatenate(pairs)).to(charges.device), self._width
            )
        if not is_periodic.any():
            return energies
        parts, own, places = ([*each.split(sizes.tolist())] for each in (energies, charges, positions))
        for frame in np.flatnonzero(is_periodic):
            parts[frame] = coulomb.periodic_energies(own[frame], places[frame], cells[frame], self._width)
        return torch.cat(parts)


def _pairs(atoms: int) -> np.ndarray:
    """[pairs, 2]"""
    return (_few_pairs if atoms < 200 else _few_pairs.__wrapped__)(atoms)


@functools.cache
def _few_pairs(atoms: int) -> np.ndarray:
    return np.stack(np.triu_indices(atoms, 1), axis=1)
