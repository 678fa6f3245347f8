"""A model gives no energy that its data leave arbitrary."""

import ase.io
import numpy as np
import pytest
from ase.build import molecule

import forcefield
from tests.support import relabelled, sample, tiny_config, write_config

ETHANOL, METHANOL = sample("ethanol_test").copy(), molecule("CH3OH")


def frames(shift=0.0, part="-12:"):
    return [
        relabelled(each, energy=each.get_potential_energy() + shift, forces=each.get_forces())
        for each in sample("ethanol_train", part)
    ]


def gives_energy(model, atoms):
    ((_, result),) = forcefield.load(model).predict([atoms])
    assert np.isfinite(result.forces).all()
    return result.energy is not None


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Of ethanol, without isolated atoms."""
    return forcefield.train(tiny_config(tmp_path_factory.mktemp("ethanol"), frames())).model_path


def test_the_calculator_refuses_only_the_energy_of_another_composition(model):
    calculator, relative = (
        forcefield.Calculator(model, max_uncertainty=None),
        forcefield.Calculator(model, relative_energies=True, max_uncertainty=None),
    )
    np.testing.assert_array_equal(calculator.get_forces(METHANOL), relative.get_forces(METHANOL))
    assert "energy" not in calculator.results and np.isfinite(relative.get_potential_energy(METHANOL))
    for name in ("energy", "free_energy", "energies"):
        with pytest.raises(ValueError, match=r"CH4O only up to a constant.*C2H6O.*relative_energies"):
            calculator.get_property(name, METHANOL)
    pair = ETHANOL + ETHANOL
    pair.positions[9:] += 20
    assert calculator.get_potential_energy(pair) == pytest.approx(2 * relative.get_potential_energy(ETHANOL))


def test_a_tensor_call_refuses_it_too(model):
    potential = forcefield.load(model)
    with pytest.raises(ValueError, match="relative_energies"):
        potential(METHANOL.numbers, METHANOL.positions)
    assert potential(METHANOL.numbers, METHANOL.positions, relative_energies=True).energy.isfinite().all()


def test_predict_leaves_it_out(model, tmp_path, command):
    ase.io.write(tmp_path / "in.xyz", [ETHANOL, METHANOL])
    for flags, expected in [([], [True, False]), (["--relative-energies"], [True, True])]:
        status, _, messages = command(
            "predict", "--model", model, tmp_path / "in.xyz", "--output", tmp_path / "out.xyz", *flags
        )
        assert status == 0 and ("frame 1 is the first of 1" in messages) == (not flags)
        assert ["energy" in each.calc.results for each in ase.io.read(tmp_path / "out.xyz", ":")] == expected


def test_isolated_atoms_fix_every_composition(molecule_model):
    assert gives_energy(molecule_model, METHANOL)


@pytest.mark.parametrize("references", [{}, {"H": -13.6, "C": -1030.0, "O": -2043.0}])
def test_forces_alone_fix_no_energy(tmp_path, references):
    bare = [relabelled(each, forces=each.get_forces()) for each in frames()]
    config = tiny_config(tmp_path, bare, data={"reference_energies": references})
    assert not gives_energy(forcefield.train(config).model_path, ETHANOL)


def test_a_state_that_had_only_forces_has_no_energy(tmp_path):
    cations = [relabelled(each, forces=each.get_forces()) for each in frames(part="-16:-12")]
    for each in cations:
        each.info["charge"] = 1
    model = forcefield.train(tiny_config(tmp_path, frames() + cations)).model_path
    assert gives_energy(model, ETHANOL) and not gives_energy(model, cations[0])


@pytest.mark.parametrize(("shift", "keeps"), [(0, True), (-30, False)])
def test_fine_tuning_keeps_old_compositions_only_at_the_same_level_of_theory(model, tmp_path, shift, keeps):
    teacher = forcefield.Calculator(model, relative_energies=True, max_uncertainty=None)
    new = [METHANOL.copy() for _ in range(4)]
    for seed, each in enumerate(new):
        each.rattle(0.02, seed=seed)
    labels = [(teacher.get_potential_energy(each) + shift, teacher.get_forces(each)) for each in new]
    new = [relabelled(each, energy=e, forces=f) for each, (e, f) in zip(new, labels, strict=True)]
    ase.io.write(tmp_path / "new.xyz", new)
    config = write_config(
        tmp_path, data={"train": "new.xyz"}, training={"epochs": 1, "start_from": str(model)}
    )
    tuned = forcefield.train(config).model_path
    assert gives_energy(tuned, METHANOL) and gives_energy(tuned, ETHANOL) == keeps
