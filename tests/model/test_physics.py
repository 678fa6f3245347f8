"""What every trained model must get right, whatever its accuracy."""

import itertools

import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.data import covalent_radii
from ase.md.verlet import VelocityVerlet
from scipy.spatial.transform import Rotation

import forcefield
from forcefield.data.neighbors import find_neighbors
from tests.support import SAMPLES, as_frame, sample, tiny_config

ROTATION = Rotation.from_rotvec([0.3, -1.1, 0.7]).as_matrix()


@pytest.fixture(scope="module", params=[False, True], ids=["local", "polar"], autouse=True)
def is_polar(request):
    """Whether the models have electrostatics."""
    return request.param


@pytest.fixture(scope="module")
def molecule_model(request, is_polar, molecule_model):
    return request.getfixturevalue("polar_molecule_model") if is_polar else molecule_model


@pytest.fixture(scope="module")
def crystal_model(request, is_polar, crystal_model):
    return request.getfixturevalue("polar_crystal_model") if is_polar else crystal_model


@pytest.fixture(scope="module")
def molecular(molecule_model):
    return forcefield.Calculator(molecule_model, dtype="float64", max_uncertainty=None)


@pytest.fixture(scope="module")
def periodic(crystal_model):
    return forcefield.Calculator(crystal_model, dtype="float64", max_uncertainty=None)


@pytest.fixture(params=["molecule", "crystal"])
def system(request, molecular, periodic, is_polar):
    atoms = sample("ethanol_test" if request.param == "molecule" else "crystal_test")
    atoms.calc = molecular if request.param == "molecule" else periodic
    atoms.info["charge"] = int(is_polar and request.param == "molecule")
    return atoms


def results(calculator, atoms):
    calculator.calculate(atoms)
    return calculator.results


def transformed(atoms, matrix):
    atoms = atoms.copy()
    atoms.positions, atoms.cell = atoms.positions @ matrix.T, atoms.cell.array @ matrix.T
    return atoms


def full_stress(voigt):
    return voigt[[0, 5, 4, 5, 1, 3, 4, 3, 2]].reshape(3, 3)


def primitive_cell():
    atoms = bulk("SiC", "zincblende", 4.4)
    atoms.positions[1] += [0.05, -0.08, 0.02]
    return atoms


def dimer(symbols, distance, direction=(1, 0, 0)):
    return Atoms(list(symbols), [[0, 0, 0], np.multiply(direction, distance)])


def weight_gradients(potential, atoms):
    prediction = potential(atoms.numbers, atoms.positions, cells=atoms.cell, pbc=atoms.pbc)
    loss = prediction.energy.sum() + (prediction.forces - 1).square().sum()
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, [*potential.parameters()])])


@pytest.mark.parametrize(
    "matrix", [ROTATION, -np.eye(3), ROTATION @ np.diag([1, 1, -1])], ids=["turn", "invert", "mirror"]
)
def test_rotation_and_reflection(system, matrix):
    before, after = results(system.calc, system), results(system.calc, transformed(system, matrix))
    assert after["energy"] == pytest.approx(before["energy"], abs=1e-9)
    np.testing.assert_allclose(after["forces"], before["forces"] @ matrix.T, atol=1e-9)
    if system.pbc.any():
        np.testing.assert_allclose(
            full_stress(after["stress"]), matrix @ full_stress(before["stress"]) @ matrix.T, atol=1e-10
        )


def test_permutation(system):
    order = np.random.default_rng(0).permutation(len(system))
    before, after = results(system.calc, system), results(system.calc, system[order])
    np.testing.assert_allclose(after["energies"], before["energies"][order], rtol=0, atol=1e-10)
    np.testing.assert_allclose(after["forces"], before["forces"][order], atol=1e-10)


def test_a_frame_is_predicted_alike_in_any_batch(crystal_model):
    potential = forcefield.load(crystal_model).double()
    structures = [sample("crystal_test"), Atoms("Si"), dimer(["Si", "C"], 1.2), primitive_cell(), Atoms("C")]
    frames = [as_frame(each) for each in structures]
    for frame, together in potential.predict(frames):
        ((_, alone),) = potential.predict([frame])
        assert together.energy == pytest.approx(alone.energy, abs=1e-10)
        np.testing.assert_allclose(together.forces, alone.forces, atol=1e-10)
        assert (together.stress is None) == (not frame.pbc.any())
        if alone.stress is not None:
            np.testing.assert_allclose(together.stress, alone.stress, atol=1e-12)


def test_forces_are_the_energy_gradient(system):
    system.rattle(0.15, seed=3)  # far enough that the repulsive core acts on some pairs
    np.testing.assert_allclose(system.get_forces(), calculate_numerical_forces(system, eps=1e-5), atol=2e-6)


def test_the_hessian_is_the_slope_of_the_forces_symmetric_and_free_of_translations(system):
    system.rattle(0.1, seed=3)
    hessian, step = system.calc.get_hessian(system), 1e-5
    for column in range(0, len(hessian), 5):
        forces = []
        for sign in (-1, 1):
            moved = system.copy()
            moved.positions.flat[column] += sign * step
            forces.append(system.calc.get_forces(moved).ravel())
        np.testing.assert_allclose(hessian[:, column], (forces[0] - forces[1]) / (2 * step), atol=1e-4)
    np.testing.assert_allclose(hessian, hessian.T, atol=1e-9)
    np.testing.assert_allclose(hessian.reshape(-1, len(system), 3).sum(axis=1), 0, atol=1e-9)


def test_a_supercells_hessian_folds_into_that_of_its_cell(periodic):
    with torch.inference_mode():
        small, large = (periodic.get_hessian(primitive_cell() * size) for size in (1, (3, 1, 1)))
    np.testing.assert_allclose(large[:6].reshape(6, 3, 6).sum(axis=1), small, atol=1e-9)
    assert not periodic.get_hessian(Atoms("Si")).any()


def test_per_atom_energies_sum_to_the_energy(system):
    energies = system.get_potential_energies()
    assert energies.shape == (len(system),)
    assert energies.sum() == pytest.approx(system.get_potential_energy(), abs=1e-9)
    assert system.get_potential_energy(force_consistent=True) == system.get_potential_energy()


def open_cell(kind):
    atoms = primitive_cell() * (2, 2, 1)
    atoms.pbc = {"crystal": True, "slab": [1, 1, 0], "tilted slab": [1, 1, 0], "wire": [1, 0, 0]}[kind]
    if kind == "tilted slab":
        atoms.cell[2] += [4.0, -3.0, 6.0]
    return atoms


@pytest.mark.parametrize("kind", ["crystal", "slab", "tilted slab", "wire"])
def test_any_periodicity_is_invariant_and_has_the_right_stress(periodic, kind, is_polar):
    atoms = open_cell(kind)
    if is_polar and kind != "crystal":
        with pytest.raises(ValueError, match="all directions periodic or none"):
            periodic.get_potential_energy(atoms)
        return
    untouched = atoms.copy()
    energy, stress = periodic.get_potential_energy(atoms), periodic.get_stress(atoms)
    assert atoms == untouched
    for matrix in (ROTATION, Rotation.from_euler("z", 60, degrees=True).as_matrix()):
        assert periodic.get_potential_energy(transformed(atoms, matrix)) == pytest.approx(energy, abs=1e-9)
    atoms.calc = periodic
    np.testing.assert_allclose(stress, calculate_numerical_stress(atoms, eps=1e-6), atol=1e-7)


def test_a_slab_equals_a_crystal_with_a_wide_vacuum(periodic, is_polar):
    if is_polar:
        pytest.skip("electrostatics refuses slabs")
    slab, spaced, flat = open_cell("tilted slab"), open_cell("crystal"), open_cell("slab")
    spaced.cell[2] *= 10
    flat.cell[2] = 0
    energy = periodic.get_potential_energy(spaced)
    assert periodic.get_potential_energy(slab) == pytest.approx(energy, abs=1e-9)
    assert periodic.get_potential_energy(flat) == pytest.approx(energy, abs=1e-9)


def test_a_molecule_ignores_its_dummy_cell(molecular):
    atoms = sample("ethanol_test")
    energy = molecular.get_potential_energy(atoms)
    atoms.cell = np.eye(3)
    assert molecular.get_potential_energy(atoms) == energy


def test_a_distant_molecule_gives_the_same_result_in_float32(molecule_model):
    calculator, atoms = forcefield.Calculator(molecule_model, max_uncertainty=None), sample("ethanol_test")
    near = results(calculator, atoms)
    atoms.positions += 5000
    far = results(calculator, atoms)
    assert far["energy"] == pytest.approx(near["energy"], abs=1e-5)
    np.testing.assert_allclose(far["forces"], near["forces"], atol=1e-4)


def test_a_supercell_and_a_left_handed_cell_change_nothing(periodic):
    small = primitive_cell()
    left_handed = small.copy()
    left_handed.cell = small.cell[[1, 0, 2]]
    expected = results(periodic, small)
    for other in (small * 3, left_handed):
        found = results(periodic, other)
        assert found["energy"] / len(other) == pytest.approx(expected["energy"] / 2, abs=1e-10)
        np.testing.assert_allclose(found["stress"], expected["stress"], atol=1e-10)


def test_an_atom_may_lie_seven_cells_away(periodic):
    atoms = sample("crystal_test")
    before = results(periodic, atoms)
    atoms.positions[3] += 7 * atoms.cell[1]
    for name, value in results(periodic, atoms).items():
        np.testing.assert_allclose(value, before[name], rtol=0, atol=1e-9)


def test_atoms_without_neighbours_have_their_reference_energies(molecular, molecule_model, is_polar):
    free = {
        atoms.symbols[0]: atoms.get_potential_energy()
        for atoms in sample("ethanol_train", ":")
        if len(atoms) == 1
    }
    molecule = sample("ethanol_test")
    cases = [
        (Atoms("O"), free["O"]),
        (dimer("CH", 10), free["C"] + free["H"]),
        (molecule + Atoms("H", [[30, 0, 0]]), molecular.get_potential_energy(molecule) + free["H"]),
    ]
    for atoms, energy in cases:
        if not is_polar or len(atoms) == 1:  # separated charges interact
            assert molecular.get_potential_energy(atoms) == pytest.approx(energy, abs=1e-10)
            assert not molecular.get_forces(atoms)[-1].any()
        assert weight_gradients(forcefield.load(molecule_model), atoms).isfinite().all()


@pytest.mark.parametrize("symbols", ["CO", "HH", "OO"])
def test_nothing_jumps_at_the_cutoff(molecular, symbols, is_polar):
    def with_partner(distance):
        return dimer(symbols, distance) + Atoms("H", [[-1.0, 0.3, 0]])

    inside, outside = (results(molecular, with_partner(5.0 + step)) for step in (-1e-4, 1e-4))
    # Only charges pull there, and gently.
    work = 1e-4 * (inside["forces"] + outside["forces"])[1, 0] * is_polar
    assert inside["energy"] - work == pytest.approx(outside["energy"], abs=1e-9)
    np.testing.assert_allclose(inside["forces"], outside["forces"], atol=2e-5 if is_polar else 1e-6)
    assert np.abs(results(molecular, with_partner(4.3))["forces"][1]).max() > 1e-5


@pytest.mark.parametrize("symbols", ["CH", "OO"])
def test_the_force_is_the_energy_slope_at_every_distance(molecule_model, symbols):
    potential = forcefield.load(molecule_model).double()
    distances = np.arange(0.3, 5.3, 1e-3)
    found = [result for _, result in potential.predict(as_frame(dimer(symbols, each)) for each in distances)]
    energies, pushes = (
        np.array([each.energy for each in found]),
        np.array([each.forces[1, 0] for each in found]),
    )
    np.testing.assert_allclose(
        -np.diff(energies) / 1e-3, (pushes[1:] + pushes[:-1]) / 2, rtol=1e-3, atol=2e-3
    )


AXES = [sign * axis for axis in np.eye(3) for sign in (1, -1)]


@pytest.mark.parametrize(
    "atoms", [*(dimer(["Si", "C"], 1.9, axis) for axis in AXES), bulk("SiC", "zincblende", 4.4, cubic=True)]
)
def test_symmetric_geometry_has_finite_derivatives(crystal_model, atoms):
    potential = forcefield.load(crystal_model)
    assert weight_gradients(potential, atoms).isfinite().all()
    hessian = forcefield.Calculator(crystal_model, max_uncertainty=None).get_hessian(atoms)
    assert np.isfinite(hessian).all() and hessian.any()


@pytest.mark.parametrize(("model", "name"), [("molecule_model", "ethanol"), ("crystal_model", "crystal")])
def test_the_energy_rises_from_the_shortest_seen_distance(request, model, name):
    """Or from inside the pair's own bond: two hydrogens of ethanol are 1.5 Å apart, but H₂ must bind."""
    potential = forcefield.load(request.getfixturevalue(model)).double()
    shortest = {}
    for frame in forcefield.data.read(SAMPLES / f"{name}_train.xyz"):
        near = find_neighbors(frame.positions, frame.cell, frame.pbc, 4.0)
        for pair, distance in zip(
            zip(frame.numbers[near.receivers], frame.numbers[near.senders], strict=True),
            np.linalg.norm(near.vectors, axis=1),
            strict=True,
        ):
            shortest[pair] = min(distance, shortest.get(pair, np.inf))
    for pair in itertools.combinations_with_replacement(potential.statistics.numbers, 2):
        start = min(shortest.get(pair, np.inf), 0.7 * covalent_radii[[*pair]].sum())
        frames = [as_frame(dimer(pair, each)) for each in np.linspace(start, 0.1, 300)]
        energies = np.array(
            [result.energy for _, result in potential.predict(frames, relative_energies=True)]
        )
        assert (np.diff(energies) > 0).all(), pair
        assert energies[-1] - energies[0] > 50


def test_the_energy_rises_as_a_bond_in_a_molecule_is_crushed(molecular):
    atoms = sample("ethanol_test")
    for hydrogen in np.flatnonzero(atoms.numbers == 1):
        distances = atoms.get_distances(hydrogen, range(len(atoms)))
        crushed, energies = atoms.copy(), []
        for distance in np.linspace(0.88, 0.1, 40):
            crushed.set_distance(np.argsort(distances)[1], hydrogen, distance, fix=0)
            energies.append(molecular.get_potential_energy(crushed))
        assert (np.diff(energies) > 0).all()


def test_pulling_a_hydrogen_atom_off_costs_about_a_bond_also_without_isolated_atoms(molecular, tmp_path):
    config = tiny_config(tmp_path, sample("ethanol_train", "-60:"), training={"epochs": 8})
    without = forcefield.Calculator(forcefield.train(config).model_path, max_uncertainty=None)
    atoms = sample("ethanol_test")
    for calculator, hydrogen in itertools.product((molecular, without), np.flatnonzero(atoms.numbers == 1)):
        pulled, partner = atoms.copy(), np.argsort(atoms.get_distances(hydrogen, range(len(atoms))))[1]
        pulled.set_distance(partner, hydrogen, 7, fix=0)
        assert 2.5 < calculator.get_potential_energy(pulled) - calculator.get_potential_energy(atoms) < 8


def test_a_large_total_energy_moves_smoothly_in_float32(molecule_model):
    potential, atoms = forcefield.load(molecule_model), sample("ethanol_test")
    potential.references.atoms[:] -= 1000
    potential.float()
    frames = []
    for step in range(30):
        moved = atoms.copy()
        moved.positions[0, 0] += 1e-4 * step
        frames.append(as_frame(moved))
    found = [result for _, result in potential.predict(frames)]
    assert found[0].energy < -9000  # where float32 moves in steps of 1e-3 eV
    work = [-1e-4 * result.forces[0, 0] for result in found[:-1]]
    np.testing.assert_allclose(np.diff([result.energy for result in found]), work, atol=2e-5)


def test_two_atoms_that_approach_from_beyond_the_cutoff_are_seen(molecular, molecule_model):
    atoms = dimer("CO", 5.4)
    for _ in range(6):
        fresh = forcefield.Calculator(molecule_model, dtype="float64", max_uncertainty=None)
        assert molecular.get_potential_energy(atoms) == fresh.get_potential_energy(atoms)
        atoms.positions += [[0.18, 0, 0], [-0.18, 0, 0]]
    assert molecular.get_forces(atoms).any()


@pytest.mark.parametrize(
    ("model", "name"), [("molecule_model", "ethanol_test"), ("crystal_model", "crystal_test")]
)
def test_dynamics_conserve_energy(request, model, name):
    atoms = sample(name)
    atoms.calc = forcefield.Calculator(request.getfixturevalue(model))
    spread = np.sqrt(atoms.get_masses() * units.kB * 300)[:, None]
    atoms.set_momenta(np.random.default_rng(0).normal(size=(len(atoms), 3)) * spread)
    totals, potentials = [], []
    for _ in VelocityVerlet(atoms, timestep=0.2 * units.fs).irun(300):
        totals.append(atoms.get_total_energy())
        potentials.append(atoms.get_potential_energy())
    assert np.ptp(potentials) > 0.1
    assert np.ptp(totals) < 0.01 * np.ptp(potentials)
