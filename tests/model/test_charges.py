"""Ions, spin states and electrostatics, from a file to a prediction."""

import json

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError

import forcefield
from forcefield.model.long_range import coulomb
from tests.support import relabelled, sample, tiny_config

POLAR = {"electrostatics": True}


def diatomic(symbols, distance, energy, slope, info=(), **labels):
    atoms = Atoms(symbols, [[0, 0, 0], [distance, 0, 0]], info=dict(info))
    return relabelled(atoms, energy=energy, forces=[[slope, 0, 0], [-slope, 0, 0]], **labels)


def spring(distance, rest, floor, **info):
    return diatomic("O2", distance, floor + 10 * (distance - rest) ** 2, 20 * (distance - rest), info)


def ion_pair(distance, **labels):
    wall = 1500 * np.exp(-distance / 0.32)
    energy, slope = wall - coulomb.COULOMB / distance, coulomb.COULOMB / distance**2 - wall / 0.32
    return diatomic("NaCl", distance, energy, slope, **labels)


STATES = [
    (1.20, -10.0, {"multiplicity": 3}),
    (1.26, -9.0, {"unpaired_electrons": 0}),
    (1.12, 2.0, {"total_charge": 1}),
    (1.34, -10.4, {"charge": -1, "mult": 2}),
]
INFOS = [{"spin": 3}, {"spin": 1}, {"charge": 1, "spin": 2}, {"charge": -1}]


def springs(states):
    return [
        spring(each, rest, floor, **info) for each in np.linspace(1, 1.45, 25) for rest, floor, info in states
    ]


def assert_knows_the_states(model):
    atoms = Atoms("O2", [[0, 0, 0], [1.23, 0, 0]], calculator=forcefield.Calculator(model))
    for (rest, floor, _), info in zip(STATES, INFOS, strict=True):
        atoms.info, expected = (
            info,
            spring(1.23, rest, floor),
        )  # the positions stay, so a stale cache would show
        assert atoms.get_potential_energy() == pytest.approx(expected.get_potential_energy(), abs=0.02)
        np.testing.assert_allclose(atoms.get_forces(), expected.get_forces(), atol=0.15)


@pytest.fixture(scope="module")
def oxygen_model(tmp_path_factory):
    config = tiny_config(
        tmp_path_factory.mktemp("oxygen"), springs(STATES), training={"epochs": 150, "batch_size": 16}
    )
    return forcefield.train(config).model_path


def test_each_state_has_its_own_curve(oxygen_model):
    assert_knows_the_states(oxygen_model)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"charge": 2}, "trained on charge -1 or 0 or 1 only"),
        ({"spin": 5}, "O2 at multiplicity 1 or 3 only"),
        ({"charge": 1, "spin": 4}, r"O2\+1 at multiplicity 2 only"),
    ],
)
def test_a_state_outside_the_data_is_refused(oxygen_model, info, message):
    with pytest.raises(ValueError, match=message):
        forcefield.Calculator(oxygen_model).get_forces(Atoms("O2", [[0, 0, 0], [1.2, 0, 0]], info=info))


def test_a_batch_may_mix_states(oxygen_model):
    positions = np.tile([[0, 0, 0], [1.23, 0, 0]], (2, 1))
    outputs = forcefield.load(oxygen_model)([8] * 4, positions, [2, 2], charge=[0, 1], spin=[3, 2])
    expected = [spring(1.23, *STATES[at][:2]).get_potential_energy() for at in (0, 2)]
    np.testing.assert_allclose(outputs.energy.detach(), expected, atol=0.02)


@pytest.mark.parametrize("model", [{}, POLAR], ids=["local", "polar"])
@pytest.mark.slow
def test_fine_tuning_adds_states(tmp_path, model):
    budget = {"epochs": 150, "batch_size": 16}
    parent = forcefield.train(tiny_config(tmp_path, springs(STATES[:1]), model=model, training=budget))
    (tmp_path / "child").mkdir()
    budget |= {"start_from": str(parent.model_path), "learning_rate": 0.02}
    assert_knows_the_states(
        forcefield.train(tiny_config(tmp_path / "child", springs(STATES), training=budget)).model_path
    )


@pytest.mark.parametrize(("old", "new"), [(2, 1), (1, 0)], ids=["from an ion", "from a singlet"])
@pytest.mark.parametrize("replay", [False, True])
def test_fine_tuning_on_another_state_alone_keeps_the_old_one(tmp_path, old, new, replay):
    """Without replay the old state drifts by 0.2 to 0.5 eV with the seed, so this takes a median of three."""
    frames, errors = (
        [spring(1.2, rest, floor, **info) for rest, floor, info in (STATES[old], STATES[new])],
        [],
    )
    for seed in range(1 if replay else 3):
        (folder := tmp_path / str(seed) / "child").mkdir(parents=True)
        budget = {"epochs": 20, "seed": seed}
        parent = forcefield.train(tiny_config(folder.parent, springs([STATES[old]]), training=budget))
        data, budget["start_from"] = {"replay": "../frames.xyz"} if replay else {}, str(parent.model_path)
        child = forcefield.train(tiny_config(folder, springs([STATES[new]]), data, training=budget))
        calculator = forcefield.Calculator(child.model_path, max_uncertainty=None)
        errors.append(
            [calculator.get_potential_energy(each) - each.get_potential_energy() for each in frames]
        )
    assert (np.median(np.abs(errors), axis=0) < 0.5).all()


def test_a_rare_state_is_trained_on_and_free_atoms_have_none(tmp_path):
    cations, anion = springs([STATES[2]]), spring(1.3, *STATES[3][:2], charge=-1)
    frames = [relabelled(Atoms("O", info={"spin": 3}), energy=-2.0), *cations, anion]
    calculator = forcefield.Calculator(
        forcefield.train(tiny_config(tmp_path, frames, {"validation": 0.9})).model_path
    )
    assert calculator.get_potential_energy(anion) == pytest.approx(anion.get_potential_energy(), abs=0.01)
    assert calculator.get_potential_energy(frames[0]) == -2
    with pytest.raises(ValueError, match="lone ion"):
        calculator.get_potential_energy(Atoms("O", info={"charge": 1}))


def test_a_charge_that_goes_with_a_formula_is_not_taken_for_another(tmp_path):
    others = [diatomic("OH", each, -5.0, 0.0, {"charge": -1}) for each in np.linspace(0.9, 1.1, 5)]
    config = tiny_config(tmp_path, springs(STATES[1:2]) + others, {"on_error": "ignore"})
    with pytest.raises(ValueError, match="knows O2 at charge 0 only"):
        forcefield.Calculator(forcefield.train(config).model_path).get_forces(spring(1.2, 1, 0, charge=-1))


def test_an_impossible_spin_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"frame \d+ has spin multiplicity 1, which its count of electrons"):
        forcefield.train(tiny_config(tmp_path, springs([(1.2, 0, {"charge": 1, "spin": 1})])))


def test_other_states_are_no_outliers_and_no_other_method(tmp_path, command):
    def shifted(frames, **info):
        for each in frames:
            each.info.update(info)
            yield relabelled(each, energy=each.get_potential_energy() + 9, forces=each.get_forces())

    frames = sample("ethanol_test", ":")
    ase.io.write(tmp_path / "a.xyz", [*frames[:60], *shifted(frames[60:66], spin=3)])
    ase.io.write(tmp_path / "b.xyz", [*shifted(frames[66:], charge=1)])
    status, output, _ = command("check", tmp_path / "a.xyz", tmp_path / "b.xyz", "--json")
    assert status == 0 and "energy_outlier" not in output and "energy_offset" not in output


def test_predictions_are_never_taken_for_the_dipole_or_the_charges(polar_molecule_model, command, tmp_path):
    atoms, model, path = sample("ethanol_test"), ("--model", polar_molecule_model), tmp_path / "out.xyz"
    labels = {"charges": np.zeros(9), "dipole": np.ones(3)}
    ase.io.write(tmp_path / "in.xyz", [relabelled(atoms, **atoms.calc.results, **labels), atoms])
    command("predict", *model, tmp_path / "in.xyz", "--output", path)
    assert ase.io.read(path, 0).get_charges().any()
    before, after = (
        next(iter(json.loads(command("evaluate", *model, *each, "--json")[1]).values()))
        for each in ([tmp_path / "in.xyz"], [path, "--energy-key", "REF_energy"])
    )
    for name in labels:
        assert after[name] == pytest.approx(before[name]) and before[name]["rmse"] > 10


def test_too_many_states_are_refused(tmp_path):
    frames = [spring(1.1 + at / 400, 1.2, -10, charge=at / 100) for at in range(70)]
    with pytest.raises(ValueError, match="more than 64 combinations"):
        forcefield.train(tiny_config(tmp_path, frames))


@pytest.mark.slow
def test_an_ion_pair_keeps_its_charges_far_beyond_the_data(tmp_path):
    frames = [*map(ion_pair, np.linspace(2, 11, 100))]
    config = tiny_config(tmp_path, frames, model=POLAR, training={"epochs": 200, "batch_size": 16})
    calculator = forcefield.Calculator(forcefield.train(config).model_path)
    for atoms in map(ion_pair, np.linspace(12, 25, 6)):
        assert calculator.get_potential_energy(atoms) == pytest.approx(atoms.get_potential_energy(), abs=0.02)
        np.testing.assert_allclose(calculator.get_charges(atoms), [1, -1], atol=0.02)


@pytest.mark.parametrize("label", ["dipole", "charges"])
@pytest.mark.slow
def test_charges_follow_their_labels(tmp_path, label):
    """Within the cutoff, energies and forces leave the charges free."""
    frames = [
        ion_pair(each, **{label: np.array([0.25 * each, 0, 0] if label == "dipole" else [-0.25, 0.25])})
        for each in np.linspace(2, 3, 40)
    ]
    training = {"epochs": 100, "batch_size": 8, f"{label}_weight": 1}
    outcome = forcefield.train(tiny_config(tmp_path, frames, model=POLAR, training=training))
    np.testing.assert_allclose(
        forcefield.Calculator(outcome.model_path).get_charges(frames[9]), [-0.25, 0.25], atol=0.01
    )
    assert outcome.errors["validation"][label]["rmse"] < 30


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        ({}, {"charges": [1, -1]}, "need model.electrostatics"),
        (POLAR, {}, "no training frame has a usable 'charges'"),
        (POLAR, {"charges": [1, 0]}, "frame .*do not sum to 0"),
    ],
)
def test_labels_that_cannot_be_used_are_refused(tmp_path, model, labels, message):
    frames = [ion_pair(each, **labels) for each in np.linspace(2, 3, 10)]
    with pytest.raises(ValueError, match=message):
        forcefield.train(tiny_config(tmp_path, frames, model=model, training={"charges_weight": 1}))


def test_a_dipole_must_be_a_vector(tmp_path):
    frames = [ion_pair(each, info={"Dipole": 1.85}) for each in np.linspace(2, 3, 10)]
    with pytest.raises(ValueError, match=r"dipole must be finite numbers of shape \[3\]"):
        forcefield.train(tiny_config(tmp_path, frames, model=POLAR, training={"dipole_weight": 1}))


@pytest.mark.parametrize("charge", [0, 1])
def test_charges_sum_to_the_total_and_give_the_dipole(polar_molecule_model, charge, command, tmp_path):
    atoms = sample("ethanol_test").copy()
    atoms.info["charge"], atoms.calc = charge, forcefield.Calculator(polar_molecule_model, dtype="float64")
    charges = atoms.get_charges()
    assert charges.sum() == pytest.approx(charge, abs=1e-12) and charges[atoms.numbers == 8] < charges.mean()
    np.testing.assert_allclose(atoms.get_dipole_moment(), charges @ atoms.positions, atol=1e-12)
    assert (atoms.calc.get_property("force_uncertainty", atoms) > 0).all()

    ase.io.write(tmp_path / "in.xyz", atoms.copy())
    assert (
        command(
            "predict", "--model", polar_molecule_model, tmp_path / "in.xyz", "--output", tmp_path / "out.xyz"
        )[0]
        == 0
    )
    written = ase.io.read(tmp_path / "out.xyz")
    np.testing.assert_allclose(written.get_charges(), charges, atol=1e-5)
    np.testing.assert_allclose(written.get_dipole_moment(), atoms.get_dipole_moment(), atol=1e-4)
    assert forcefield.data.read(tmp_path / "out.xyz")[0].charge == charge


def test_a_crystal_has_no_dipole_and_a_local_model_no_charges(polar_crystal_model, crystal_model):
    with pytest.raises(PropertyNotImplementedError, match="periodic"):
        forcefield.Calculator(polar_crystal_model).get_dipole_moment(sample("crystal_test"))
    with pytest.raises(PropertyNotImplementedError):
        forcefield.Calculator(crystal_model).get_charges(sample("crystal_test"))


def test_the_mesh_agrees_with_the_waves(polar_crystal_model, monkeypatch):
    results = []
    for work in (np.inf, 0):
        monkeypatch.setattr(coulomb, "_EWALD_WORK", work)
        (calculator := forcefield.Calculator(polar_crystal_model)).calculate(sample("crystal_test"))
        results.append(calculator.results)
    for name, tolerance in {"energy": 1e-4, "forces": 1e-4, "stress": 1e-5}.items():
        np.testing.assert_allclose(results[0][name], results[1][name], rtol=0, atol=tolerance)


def test_tensors_give_the_forces_and_the_stress_as_gradients(polar_crystal_model):
    atoms, strain = sample("crystal_test"), torch.eye(3, dtype=torch.float64, requires_grad=True)
    positions = torch.tensor(atoms.positions, requires_grad=True)
    outputs = forcefield.load(polar_crystal_model).double()(
        atoms.numbers, positions @ strain, cells=torch.tensor(atoms.cell.array) @ strain
    )
    by_positions, by_strain = torch.autograd.grad(outputs.energy.sum(), (positions, strain))
    torch.testing.assert_close(-by_positions, outputs.forces)
    torch.testing.assert_close(by_strain / atoms.get_volume(), outputs.stress[0])


def test_sizes_beyond_the_limits_are_refused(polar_molecule_model):
    calculator = forcefield.Calculator(polar_molecule_model)
    with pytest.raises(ValueError, match="at most 5000 atoms"):
        calculator.get_forces(Atoms("H5001", np.arange(5001)[:, None] * np.ones(3)))
    with pytest.raises(ValueError, match="too large for electrostatics"):
        calculator.get_forces(Atoms("H", cell=[500] * 3, pbc=True))
