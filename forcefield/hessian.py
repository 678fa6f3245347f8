"""Second derivatives of the energy by the positions, from the double gradient of the model's forms."""

import dataclasses

import numpy as np
import torch

import ops
from forcefield.errors import InputError
from forcefield.graph import BATCH_COST, Graph, Structure
from forcefield.potential import Evaluator

MOST_ATOMS = 5000  # their Hessian takes 1.8 GB


@torch.inference_mode(False)
@torch.enable_grad()
def hessian(evaluator: Evaluator, structure: Structure) -> np.ndarray:
    """[3 · atoms, 3 · atoms] eV/Å². An atom's periodic images move with it."""
    atoms = len(structure.species)
    if atoms > MOST_ATOMS:
        raise InputError(f"A Hessian is for at most {MOST_ATOMS} atoms, not {atoms}.")
    # Each copy of the structure yields one row per backward pass.
    size, copies = 3 * atoms, min(max(BATCH_COST // structure.cost, 1), 3 * atoms)
    graph = Graph.join([structure] * copies)
    shifts = torch.zeros(copies * atoms, 3, dtype=torch.float64, requires_grad=True)
    moves = ops.gather_nd(shifts, graph.senders[:, None]) - ops.gather_nd(shifts, graph.receivers[:, None])
    positions = None if graph.positions is None else graph.positions + shifts
    forces = evaluator(
        dataclasses.replace(graph, vectors=graph.vectors + moves, positions=positions)
    ).forces.view(copies, size)
    rows = np.empty((size, size))
    for start in range(0, size, copies):
        picked = forces[:, start : start + copies].diagonal()
        (gradient,) = torch.autograd.grad(-picked.sum(), shifts, retain_graph=True)
        rows[start : start + copies] = gradient.view(copies, size)[: len(picked)]
    return rows
