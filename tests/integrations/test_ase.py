import copy
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.singlepoint import SinglePointCalculator
from ase.optimize import BFGS

import forcefield
from ops.kernels.compiler import loaded
from tests.support import SAMPLES, python, sample


@pytest.fixture
def atoms(molecule_model):
    atoms = sample("ethanol_test")
    atoms.calc = forcefield.Calculator(molecule_model)
    return atoms


def test_predictions_are_close_to_the_labels(atoms):
    labelled = sample("ethanol_test")
    assert atoms.get_potential_energy() == pytest.approx(labelled.get_potential_energy(), abs=0.05)
    assert np.abs(atoms.get_forces() - labelled.get_forces()).mean() < 0.08


def test_a_molecule_relaxes(atoms):
    assert BFGS(atoms, logfile=None).run(fmax=0.02, steps=200)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda atoms: atoms.positions.__setitem__(4, atoms.positions[2]),
            "atoms 2 and 4 are at the same point",
        ),
        (lambda atoms: atoms.positions.__setitem__((5, 1), np.nan), "atom 5 has the position .*nan"),
        (lambda atoms: atoms.set_pbc(True), "pbc is .* give a cell"),
        (lambda atoms: atoms.__delitem__(slice(None)), "no atoms"),
        (lambda atoms: atoms.numbers.__setitem__(3, 7), "atom 3 is N, but .* H, C, O only"),
        (lambda atoms: atoms.numbers.__setitem__(3, 92), "atom 3 is U"),
        (lambda atoms: atoms.info.update(charge=1), "charge is 1, but .* charge 0 only"),
        (lambda atoms: atoms.info.update(total_charge=-1), "charge is -1"),
        (lambda atoms: atoms.info.update(charge="plus"), "charge"),
        (lambda atoms: atoms.set_initial_charges([1] + [0] * 8), "charge is 1"),
        (lambda atoms: atoms.info.update(spin=3), "multiplicity is 3"),
    ],
)
def test_bad_structures_are_refused_also_after_a_good_call(atoms, spoil, message):
    atoms.get_potential_energy()
    spoil(atoms)
    for _ in range(2):  # the second call must not find the first structure's energy in the cache
        with pytest.raises(ValueError, match=message):
            atoms.get_potential_energy()


def test_a_neutral_singlet_may_say_so(atoms):
    energy = atoms.get_potential_energy()
    atoms.info.update(charge=0, spin=1)
    assert atoms.get_potential_energy() == energy


def test_a_cell_so_small_that_neighbours_explode_is_refused(atoms):
    for cell in ([0.1, 0.1, 0.1], [30, 0.002, 0.002]):
        with pytest.raises(ValueError, match="too small"):
            atoms.calc.get_forces(Atoms("H", cell=cell, pbc=True))


def test_a_molecule_has_no_stress(atoms):
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_stress()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtpye": "float64"}, "Did you mean 'dtype'"),
        ({"dtype": "float16"}, "float32 or float64"),
        ({"device": "tpu"}, "cpu"),
    ],
)
def test_bad_arguments_are_refused(molecule_model, options, message):
    with pytest.raises(ValueError, match=message):
        forcefield.Calculator(molecule_model, **options)


def test_it_works_in_a_copy_and_in_any_gradient_mode(atoms):
    forces = atoms.get_forces()
    for mode in (torch.no_grad, torch.inference_mode, torch.enable_grad):
        twin = copy.deepcopy(atoms)
        twin.calc.reset()
        with mode():
            np.testing.assert_array_equal(twin.get_forces(), forces)


@pytest.mark.slow
def test_nothing_compiles_or_piles_up_over_10000_calls_with_changing_edges(atoms):
    def footprint(calls):
        for call in range(calls):
            atoms.calc.get_forces(parts[call % len(parts)])
        gc.collect()
        return loaded.cache_info().misses, sys.getallocatedblocks()

    # The fragments are beyond the data. This limit has the guard check every call, and stop none.
    atoms.calc = forcefield.Calculator(atoms.calc.potential, max_uncertainty=1e6)
    parts = [atoms[:count] for count in range(len(atoms), 0, -1)]
    first, early, late = footprint(1), footprint(1000), footprint(9000)
    assert first[0] == late[0] and late[1] - early[1] < 1000


@pytest.mark.slow
def test_no_process_wide_setting_changes(molecule_model):
    script = """
import logging, os, sys, ase.build, numpy, torch

def settings():
    return (
        torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled(),
        torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), numpy.geterr(),
        dict(os.environ), logging.getLogger().handlers[:], float(torch.tensor(1e-40) * 1),
    )

before = settings()
import forcefield
calculators = [forcefield.Calculator(sys.argv[1], dtype=each) for each in ("float32", "float64")]
atoms = ase.build.molecule("CH3CH2OH")
energies = []
for calculator in calculators * 2:
    calculator.reset()
    energies.append(calculator.get_potential_energy(atoms))
assert settings() == before
assert energies[:2] == energies[2:] and 0 < abs(energies[0] - energies[1]) < 1e-4
assert "forcefield.training" not in sys.modules
"""
    finished = python("-c", script, molecule_model)
    assert finished.returncode == 0, finished.stderr


def test_threads_that_share_a_calculator_each_get_their_own_results(atoms):
    calculator, structures = atoms.calc, sample("ethanol_test", ":20")
    expected = [calculator.get_forces(each) for each in structures]
    asking = [calculator.get_forces, lambda each: calculator.calculate_properties(each, ["forces"])["forces"]]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = [*pool.map(lambda call: asking[call % 3 == 0](structures[call % 20]), range(400))]
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_allclose(found, expected * 20, atol=1e-4)


def test_ase_can_store_the_results_after_the_uncertainty_was_asked_for(atoms):
    uncertainty = atoms.calc.get_property("force_uncertainty", atoms)
    np.testing.assert_array_equal(atoms.calc.results["force_uncertainty"], uncertainty)
    assert (
        SinglePointCalculator(atoms, **atoms.calc.results).results["energy"] == atoms.get_potential_energy()
    )
    assert atoms.get_properties(["energy", "forces"])["energy"] == atoms.get_potential_energy()


def test_a_loaded_potential_serves_and_is_left_alone(atoms, molecule_model):
    potential = forcefield.load(molecule_model)
    forces = forcefield.Calculator(potential, dtype="float64").get_forces(atoms)
    np.testing.assert_allclose(forces, atoms.get_forces(), atol=1e-4)
    assert all(each.requires_grad and each.dtype == torch.float32 for each in potential.parameters())
    for given in (atoms, [atoms]):
        np.testing.assert_allclose(next(potential.predict(given))[1].forces, forces, atol=1e-4)


def test_an_argument_of_the_wrong_kind_is_named(atoms, molecule_model):
    frame = forcefield.data.read(SAMPLES / "aspirin.xyz")[0]
    for name, call in [
        ("path", lambda: forcefield.load(None)),
        ("model", lambda: forcefield.Calculator(3)),
        ("atoms", lambda: atoms.calc.get_hessian(frame)),
        ("atoms", lambda: atoms.calc.get_forces(frame)),
        ("frames", lambda: next(forcefield.load(molecule_model).predict("a.xyz"))),
        ("frames", lambda: next(forcefield.load(molecule_model).predict(None))),
    ]:
        with pytest.raises(ValueError, match=f"^{name} must"):
            call()


@pytest.mark.parametrize("model", ["crystal_model", "polar_crystal_model"])
def test_the_atoms_stresses_sum_to_the_stress_and_follow_their_symmetry(request, model):
    calculator = forcefield.Calculator(request.getfixturevalue(model), "float64")
    rattled, perfect = sample("crystal_test").copy(), bulk("SiC", "zincblende", 4.4, cubic=True)
    stress = calculator.get_stress(rattled)
    np.testing.assert_allclose(calculator.get_stresses(rattled).sum(axis=0), stress, atol=1e-12)
    assert np.ptp(calculator.get_stresses(rattled), axis=0).min() > 1e-5
    expected = np.tile(calculator.get_stress(perfect) / 8, (8, 1))
    assert np.allclose(calculator.get_stresses(perfect)[::2], calculator.get_stresses(perfect)[0])
    np.testing.assert_allclose(calculator.get_stresses(perfect)[:, 3:], expected[:, 3:], atol=1e-9)
