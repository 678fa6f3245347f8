"""Second derivatives of the energy by the positions, from the network's double gradient."""

import dataclasses

import numpy as np
import torch

import ops
from forcefield.data.batch import BATCH_COST, Batch, Graph
from forcefield.errors import InputError
from forcefield.model.long_range import dispersion
from forcefield.model.potential import Potential

MOST_ATOMS = 5000  # their Hessian takes 1.8 GB


@torch.inference_mode(False)
@torch.enable_grad()
def hessian(potential: Potential, graph: Graph) -> np.ndarray:
    """[3 · atoms, 3 · atoms] eV/Å². An atom's periodic images move with it."""
    atoms = len(graph.species)
    if atoms > MOST_ATOMS:
        raise InputError(f"A Hessian is for at most {MOST_ATOMS} atoms, not {atoms}.")
    # Each copy of the structure yields one row per backward pass.
    size, copies = 3 * atoms, min(max(BATCH_COST // graph.cost, 1), 3 * atoms)
    batch = Batch.of([graph] * copies)
    shifts = torch.zeros(copies * atoms, 3, dtype=torch.float64, requires_grad=True)
    moves = ops.gather_nd(shifts, batch.senders[:, None]) - ops.gather_nd(shifts, batch.receivers[:, None])
    positions = None if batch.positions is None else batch.positions + shifts
    batch = dataclasses.replace(batch, vectors=batch.vectors + moves, positions=positions, has_volume=False)
    forces, rows = potential.evaluate(batch).forces.view(copies, size), np.empty((size, size))
    for start in range(0, size, copies):
        picked = forces[:, start : start + copies].diagonal()
        (gradient,) = torch.autograd.grad(-picked.sum(), shifts, retain_graph=True)
        rows[start : start + copies] = gradient.view(copies, size)[: len(picked)]
    if potential.dispersion:
        rows += dispersion.hessian(graph.frame, potential.dispersion)
    return rows
