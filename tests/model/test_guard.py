"""What the default guard stops, what it lets through, and how often it looks."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.md.langevin import Langevin
from ase.optimize import BFGS

import forcefield
from forcefield.model.estimator import Estimator
from tests.support import relabelled, sample


def trained(folder, frames, epochs):
    config = {"data": {"train": frames}, "training": {"epochs": epochs}, "output": folder}
    return forcefield.Calculator(forcefield.train(config).model_path, relative_energies=True)


def by_emt(atoms, rattle=0.0, seed=0):
    atoms.rattle(rattle, seed)
    atoms.calc = EMT()
    return relabelled(atoms, energy=atoms.get_potential_energy(), forces=atoms.get_forces())


def metal(symbol, a):
    return bulk(symbol, a=a, cubic=True) * (2, 1, 1)


def is_stopped_or_right(calculator, atoms):
    try:
        errors = calculator.get_forces(atoms) - atoms.get_forces()
    except forcefield.UncertaintyError as error:
        return error.atoms == atoms
    return np.linalg.norm(errors) < np.linalg.norm(atoms.get_forces()) / 3


def dynamics(atoms, temperature=500):
    rng = np.random.default_rng(0)
    return Langevin(atoms, 0.5 * units.fs, temperature_K=temperature, friction=0.2, fixcm=False, rng=rng)


def test_water_is_stopped_by_a_model_of_solvents_without_an_oh_bond(shared, tmp_path):
    frames = forcefield.data.read(shared / "data" / "solvent" / "train_200.xyz.xz")
    calculator, water = trained(tmp_path, frames, 5), molecule("H2O")
    assert all(np.isfinite(calculator.get_forces(each.to_atoms())).all() for each in frames[3::20])
    water.calc = calculator
    with pytest.raises(forcefield.UncertaintyError, match=r"label this structure.*max_uncertainty=None"):
        BFGS(water, logfile=None).run(0.05, 50)


def test_an_alloy_is_stopped_or_right_after_training_on_its_pure_metals(tmp_path):
    rng = np.random.default_rng(0)
    frames = [
        by_emt(metal(symbol, a * rng.uniform(0.97, 1.03)), rng.uniform(0.02, 0.15), seed)
        for symbol, a in (("Cu", 3.6), ("Au", 4.07))
        for seed in range(30)
    ]
    calculator = trained(tmp_path, frames, 15)
    assert calculator.get_forces(by_emt(metal("Au", 4.1), 0.1, 99)).any()
    for seed in range(5):
        alloy = metal("Cu", 3.85)
        alloy.numbers[rng.permutation(8)[:4]] = 79
        assert is_stopped_or_right(calculator, by_emt(alloy, 0.08, seed))


def test_perfect_crystals_teach_no_forces_and_the_model_knows_it(tmp_path):
    cells = [("fcc", 3.6), ("bcc", 2.86)]
    scales = np.linspace(0.92, 1.1, 20)
    frames = [by_emt(bulk("Cu", kind, a=a * each, cubic=True)) for kind, a in cells for each in scales]
    calculator = trained(tmp_path, frames, 40)
    for rattle in (0.02, 0.05, 0.1, 0.2):
        assert np.abs(calculator.get_forces(metal("Cu", 3.611))).max() < 1e-4
        assert is_stopped_or_right(calculator, by_emt(metal("Cu", 3.611), rattle, 1))


def test_a_stop_repeats_and_leaves_the_uncertainty_to_be_asked_for(molecule_model):
    atoms = sample("ethanol_test")
    atoms.calc = forcefield.Calculator(molecule_model)
    dynamics(atoms).run(50)
    atoms.positions *= 1.5
    for ask in (atoms.get_forces, atoms.get_potential_energy, lambda: atoms.calc.get_hessian(atoms)):
        with pytest.raises(forcefield.UncertaintyError) as caught:
            ask()
        found = atoms.calc.get_property("force_uncertainty", atoms)
        np.testing.assert_allclose(found, caught.value.uncertainty)
    assert forcefield.Calculator(molecule_model, max_uncertainty=None).get_forces(atoms).any()


def test_a_trajectory_that_creeps_out_of_the_data_is_stopped(molecule_model):
    atoms, calculator = sample("ethanol_test"), forcefield.Calculator(molecule_model)
    with pytest.raises(forcefield.UncertaintyError):
        for _ in range(300):
            atoms.positions *= 1.002
            calculator.get_forces(atoms)


def test_the_repulsive_start_of_a_relaxation_is_let_through(crystal_model):
    atoms = bulk("SiC", "zincblende", a=4.52, cubic=True) * 2
    atoms.set_distance(0, 1, 1.2, mic=True)
    atoms.calc = forcefield.Calculator(crystal_model)
    assert atoms.calc.get_property("force_uncertainty", atoms).max() > 1
    assert BFGS(atoms, logfile=None).run(0.05, 60)
    assert atoms.get_distance(0, 1, mic=True) == pytest.approx(4.52 * 3**0.5 / 4, abs=0.05)


@pytest.mark.parametrize(("factor", "is_exempt"), [(1, True), (1000, False)])
def test_a_push_beyond_any_real_bonds_excuses_nothing(crystal_model, factor, is_exempt):
    atoms, potential = bulk("SiC", "zincblende", a=4.52, cubic=True), forcefield.load(crystal_model)
    atoms.set_distance(0, 1, 1.4, mic=True)
    dict(potential.named_parameters())["network.weights.readout"].data *= factor
    ((_, found),) = potential.predict([atoms], uncertainty=True)
    assert found.forces[0, 0] < -5 * factor**0.5 and np.isinf(found.auto_limits).any() == is_exempt


def test_squeezed_bonds_do_not_excuse_swapped_atoms_or_a_wrong_unit(molecule_model):
    atoms, rng = sample("ethanol_test"), np.random.default_rng(0)
    frames = [Atoms(rng.permutation(atoms.numbers), atoms.positions) for _ in range(20)]
    frames += [Atoms(atoms.numbers, atoms.positions * factor) for factor in (0.1, units.Bohr, 1 / units.Bohr)]
    wrong = [each for each in frames if each != atoms]
    assert all(each.info["too_uncertain"] for each in forcefield.predict(molecule_model, wrong))


def test_a_model_that_has_hardly_learned_is_not_stopped_on_its_own_data(tmp_path):
    frames = sample("ethanol_test", ":6")
    calculator = trained(tmp_path, frames, 1)
    assert all(calculator.get_forces(each).any() for each in frames)


def test_a_model_of_four_frames_is_not_stopped_on_their_like(tmp_path):
    frames = sample("ethanol_test", ":")
    calculator = trained(tmp_path, frames[:4], 60)
    errors = np.array([calculator.get_forces(each) - each.get_forces() for each in frames[4:]])
    claimed = [calculator.get_property("force_uncertainty", each) for each in frames[4:]]
    assert 0.5 < np.mean(claimed) / errors.std() < 2


def test_it_looks_at_a_new_structure_at_once_and_at_sound_dynamics_rarely(molecule_model, monkeypatch):
    looks, real = [], Estimator.__call__
    monkeypatch.setattr(Estimator, "__call__", lambda *given, **more: looks.append(1) or real(*given, **more))
    atoms = sample("ethanol_test")
    atoms.calc = calculator = forcefield.Calculator(molecule_model)
    dynamics(atoms).run(400)
    assert 10 <= len(looks) <= 20
    looks.clear()
    for other in [*sample("ethanol_test", "1:4"), Atoms("O")]:
        calculator.get_forces(other)
    assert len(looks) == 4
