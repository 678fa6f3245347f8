import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk

import forcefield
from forcefield.errors import InputError
from tests.support import sample


@pytest.fixture(scope="module")
def potential(crystal_model):
    return forcefield.load(crystal_model).double()


def structures():
    skewed, slab = bulk("SiC", "zincblende", 4.5), sample("crystal_test", 1).copy()
    skewed.cell[2] += 9 * skewed.cell[0]  # searched in a reduced cell
    skewed.positions[1] += [0.1, 0, 0] + 5 * skewed.cell[1]
    slab.pbc = [True, False, True]
    return [sample("crystal_test").copy(), Atoms("C"), skewed, Atoms("SiC", [[0, 0, 0], [0, 0, 1.9]]), slab]


def batch_of(frames):
    positions, cells = (
        np.concatenate([each.positions for each in frames]),
        np.array([each.cell for each in frames]),
    )
    return {
        "numbers": torch.tensor(np.concatenate([each.numbers for each in frames])),
        "positions": torch.tensor(positions, requires_grad=True),
        "sizes": [*map(len, frames)],
        "cells": torch.tensor(cells, requires_grad=True),
        "pbc": [each.pbc for each in frames],
        "relative_energies": True,
    }


def test_a_mixed_batch_equals_the_calculator_and_its_gradients_are_forces_and_stress(
    potential, crystal_model
):
    frames, calculator = (
        structures(),
        forcefield.Calculator(crystal_model, "float64", relative_energies=True, max_uncertainty=None),
    )
    batch = batch_of(frames)
    outputs = potential(**batch)
    by_positions, by_cells = torch.autograd.grad(outputs.energy.sum(), [batch["positions"], batch["cells"]])
    torch.testing.assert_close(-by_positions, outputs.forces)
    parts = zip(
        frames,
        outputs.energy.tolist(),
        by_positions.split(batch["sizes"]),
        by_cells.numpy(),
        outputs.stress.detach(),
        strict=True,
    )
    for atoms, energy, gradient, by_cell, stress in parts:
        atoms.calc = calculator
        assert energy == pytest.approx(atoms.get_potential_energy(), abs=1e-9)
        np.testing.assert_allclose(-gradient, atoms.get_forces(), atol=1e-9)
        expected = atoms.get_stress(voigt=False) if atoms.pbc.any() else np.zeros((3, 3))
        np.testing.assert_allclose(stress, expected, atol=1e-10)
        by_strain = atoms.positions.T @ gradient.numpy() + atoms.cell.array.T @ by_cell
        if atoms.pbc.any():
            np.testing.assert_allclose(by_strain / atoms.get_volume(), expected, atol=1e-9)


def test_forces_and_stress_have_derivatives_of_their_own(potential):
    batch = batch_of(structures()[1:4])

    def outputs(positions, cells):
        return potential(**batch | {"positions": positions, "cells": cells})[2:4]

    assert torch.autograd.gradcheck(
        outputs, (batch["positions"], batch["cells"]), fast_mode=True, nondet_tol=1e-10
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sizes": [1, 1]}, "add up to the 37 atoms"),
        ({"numbers": torch.ones(37)}, "row of integers"),
        ({"numbers": [200] * 37}, "one is 200"),
        ({"numbers": [6] * 36 + [1]}, "frame 4: atom 15 is H"),
        ({"positions": torch.zeros(37, 2)}, r"positions must have the shape \[37, 3\]"),
        ({"pbc": None}, "frame 1: pbc is"),
        ({"charge": 1}, "charge is 1"),
    ],
)
def test_mistakes_are_named(potential, changes, message):
    with pytest.raises(InputError, match=message):
        potential(**batch_of(structures()) | changes)
