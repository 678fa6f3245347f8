import math

import numpy as np
import pytest
import torch
from ase.build import bulk, make_supercell

from forcefield.model.long_range import coulomb

WIDTH = 5 / 3.2


@pytest.fixture(params=[math.inf, 0], ids=["waves", "mesh"])
def method(request, monkeypatch):
    monkeypatch.setattr(coulomb, "_EWALD_WORK", request.param)


def periodic(charges, positions, cell):
    arrays = (torch.as_tensor(np.asarray(each, float)) for each in (charges, positions, cell))
    return coulomb.periodic_energies(*arrays, WIDTH)


@pytest.mark.parametrize(
    "matrix",
    [np.eye(3), [[-1, 1, 1], [1, -1, 1], [1, 1, -1]], [[2, 1, 0], [0, 1, 3], [0, 1, 0]], 3 * np.eye(3)],
)
@pytest.mark.parametrize("shift", [0, 0.19, 0.37])
def test_rock_salt_has_its_madelung_constant_in_any_cell(method, matrix, shift):
    spacing = 6.0  # Å; that far apart, the screening is gone
    atoms = make_supercell(bulk("NaCl", "rocksalt", 2 * spacing), np.array(matrix, int))
    energies = periodic(np.where(atoms.numbers == 11, 1, -1), atoms.positions + shift, atoms.cell)
    assert -2 * energies.mean().item() * spacing / coulomb.COULOMB == pytest.approx(1.747565, abs=1e-5)


def test_a_lone_charge_has_the_energy_of_a_lattice_in_its_background(method):
    """The constant is that of the simple cubic Wigner crystal."""
    side = 14.0
    expected = -2.837297 / (2 * side)
    found = periodic([1], [[1, 2, 3]], side * np.eye(3)).item()
    assert found / coulomb.COULOMB == pytest.approx(expected, rel=1e-4)


def test_a_neutral_molecule_in_a_wide_box_has_its_open_energy(method):
    charges = torch.tensor([1.0, -2, 1], dtype=torch.float64)
    positions = torch.tensor([[-1.2, 0, 0], [0, 0, 0], [1.2, 0, 0]], dtype=torch.float64)
    expected = coulomb.open_energies(charges, positions, torch.tensor([[0, 1], [0, 2], [1, 2]]), WIDTH).sum()
    by_hand = -4 * math.erf(1.2 / WIDTH) / 1.2 + math.erf(2.4 / WIDTH) / 2.4
    assert expected.item() == pytest.approx(coulomb.COULOMB * by_hand, rel=1e-12)
    assert periodic(charges, positions, 30 * np.eye(3)).sum().item() == pytest.approx(
        expected.item(), abs=1e-3
    )


def test_first_and_second_derivatives_match_finite_differences(method):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=3), rng.normal(size=(3, 3)) * 4, 5 * np.eye(3) + rng.normal(size=(3, 3)) * 0.3
    inputs = [torch.tensor(each, requires_grad=True) for each in arrays]

    def energies(*inputs):
        return coulomb.periodic_energies(*inputs, WIDTH)

    assert torch.autograd.gradcheck(energies, inputs)
    assert torch.autograd.gradgradcheck(energies, inputs, fast_mode=True)
