import json
import logging
import math
import time

import ase.io
import numpy as np
import pytest
import torch
import yaml
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT

import forcefield
from forcefield import info
from forcefield.errors import InputError
from forcefield.training.runtime import threads as limiter
from tests.support import log_of, relabelled, sample, tiny_config, weights_of


def test_a_run_learns_and_leaves_its_files(molecule_model, crystal_model):
    folder = molecule_model.parent
    assert sorted(path.name for path in folder.glob("[!.]*")) == [
        "config.yaml",
        "log.csv",
        "metrics.json",
        "model.safetensors",
        "report.html",
        "state.safetensors",
    ]
    errors = json.loads((folder / "metrics.json").read_text())
    assert {name: each["frames"] for name, each in errors.items()} == {
        "train": 380,
        "validation": 20,
        "test": 100,
    }
    assert errors["test"]["forces"]["rmse"] < 80 and errors["test"]["energy"]["rmse"] < 30
    assert [row["epoch"] for row in log_of(folder)] == [str(epoch) for epoch in range(1, 9)]
    assert yaml.safe_load((folder / "config.yaml").read_text())["training"]["batch_size"] == 7
    assert info(molecule_model)["errors"] == errors
    labels = np.array([atoms.get_stress() for atoms in sample("crystal_test", ":")])
    assert info(crystal_model)["errors"]["test"]["stress"]["rmse"] < 0.2 * 1000 * labels.std()


def test_a_seed_gives_the_same_weights_and_the_resolved_config_repeats_the_run(tmp_path, frames):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    first = forcefield.train(tiny_config(tmp_path, frames))
    again = forcefield.train(tmp_path / "run" / "config.yaml", {"output": tmp_path / "again"})
    other = forcefield.train(tmp_path / "train.yaml", {"output": tmp_path / "other", "training.seed": 1})
    assert torch.equal(weights_of(first), weights_of(again)) and not torch.equal(
        weights_of(first), weights_of(other)
    )
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads


@pytest.mark.parametrize("overrides", [{"training.threads": 2}, {"model.backend": "reference"}], ids=str)
def test_threads_and_back_ends_train_alike(tmp_path, frames, overrides):
    config = tiny_config(
        tmp_path,
        frames,
        training={"optimizer": "adamw", "learning_rate": 1e-3, "batch_size": 23, "threads": 1},
    )
    plain, other = (
        forcefield.train(config),
        forcefield.train(config, overrides | {"output": tmp_path / "other"}),
    )
    torch.testing.assert_close(weights_of(other), weights_of(plain), rtol=0, atol=1e-4)


@pytest.mark.parametrize("optimizer", ["soap", "adamw"])
def test_both_optimisers_lower_the_loss(tmp_path, frames, optimizer):
    forcefield.train(tiny_config(tmp_path, frames, training={"optimizer": optimizer, "epochs": 40}))
    losses = [float(row["train_loss"]) for row in log_of(tmp_path / "run")]
    assert losses[-1] < 0.5 * losses[0]


@pytest.mark.parametrize("threads", [2], indirect=True)
@pytest.mark.slow
def test_giving_way_to_other_programs_changes_no_bit(tmp_path, frames, threads, monkeypatch, caplog):
    config = tiny_config(tmp_path, frames, training={"epochs": 8, "threads": 2})
    monkeypatch.setattr(limiter, "_MOST_WAITING", math.inf)
    alone = forcefield.train(config)
    for name, value in {"_WINDOW": 0, "_MOST_WAITING": 0, "_FIRST_PAUSE": 1e-4}.items():
        monkeypatch.setattr(limiter, name, value)
    monkeypatch.setattr(limiter, "_waiting_seconds", time.monotonic)
    crowded = forcefield.train(config, {"output": tmp_path / "crowded"})
    assert caplog.text.count("Other programs") == 1
    assert torch.equal(weights_of(alone), weights_of(crowded)) and torch.get_num_threads() == 2


def test_the_cutoff_follows_the_data_unless_it_is_given(tmp_path):
    crystals = [bulk("Cs", cubic=True) * 2 for _ in range(3)]
    frames = [relabelled(each, energy=-1.0, forces=np.zeros((16, 3))) for each in crystals]
    config = tiny_config(tmp_path, frames, data={"on_error": "ignore"})
    cutoff = forcefield.load(forcefield.train(config).model_path).cutoff
    assert (
        cutoff > 9
        and yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())["model"]["cutoff"] == cutoff
    )
    assert (
        forcefield.load(forcefield.train(config, {"model.cutoff": 6}, overwrite=True).model_path).cutoff == 6
    )


def test_three_frames_make_one_batch_and_validate_on_themselves(tmp_path, frames, caplog):
    outcome = forcefield.train(tiny_config(tmp_path, frames[:3], training={"batch_size": 8}))
    assert [row["steps"] for row in log_of(tmp_path / "run")] == ["1", "2"]
    assert outcome.errors["validation"]["frames"] == 3
    assert "validation uses the training frames" in caplog.text


def test_the_best_epoch_is_kept_even_if_validation_never_improves(tmp_path, frames):
    contrary = [relabelled(each, forces=-each.get_forces()) for each in frames[:5]]
    ase.io.write(tmp_path / "contrary.xyz", contrary)
    config = tiny_config(tmp_path, frames, data={"validation": "contrary.xyz"}, training={"epochs": 12})
    outcome, log = forcefield.train(config), log_of(tmp_path / "run")
    best = min(log, key=lambda row: float(row["validation_loss"]))
    assert info(outcome.model_path)["provenance"]["best_epoch"] == int(best["epoch"]) < 6
    assert outcome.errors["validation"]["forces"]["rmse"] == pytest.approx(
        float(best["validation_forces_rmse"]), rel=1e-2
    )


def test_a_finished_run_is_replaced_only_on_request_and_only_by_a_good_one(tmp_path, frames):
    config = tiny_config(tmp_path, frames)
    path = forcefield.train(config).model_path
    before = {each: each.read_bytes() for each in path.parent.iterdir()}
    with pytest.raises(InputError, match="--overwrite"):
        forcefield.train(config)
    with pytest.raises(InputError, match="nonsense"):
        forcefield.train(config, {"data.forces_key": "nonsense"}, overwrite=True)
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == before
    forcefield.train(config, {"training.seed": 5}, overwrite=True)
    assert path.read_bytes() != before[path]


def test_one_wrong_energy_does_not_shift_the_others(tmp_path, frames):
    wrong = relabelled(
        frames[0], energy=frames[0].get_potential_energy() + 100, forces=frames[0].get_forces()
    )
    ase.io.write(tmp_path / "test.xyz", frames[1:])
    outcome = forcefield.train(
        tiny_config(
            tmp_path, [wrong, *frames[1:]], data={"test": "test.xyz", "validation": 0, "on_error": "ignore"}
        )
    )
    assert outcome.errors["test"]["energy"]["mae"] < 300  # least squares would give 4000


def test_binding_energies_stay_near_the_tables_where_compositions_cannot_tell_them_apart(tmp_path, frames):
    stretched = frames[0].copy()
    stretched.positions[-1] *= 1.7
    frames[0] = relabelled(stretched, energy=frames[0].get_potential_energy() + 3)
    outcome = forcefield.train(
        tiny_config(tmp_path, sample("ethanol_train", ":3") + frames, data={"validation": 0})
    )
    tabulated = {"H": -2.24, "C": -7.37, "O": -2.6}
    assert info(outcome.model_path)["binding_energies"] == pytest.approx(tabulated, abs=2.2)


def test_reference_energies_of_another_method_are_refused(tmp_path, frames):
    all_electron = {"H": -13.6, "C": -1029.0, "O": -2042.0}
    with pytest.raises(InputError, match="same method"):
        forcefield.train(tiny_config(tmp_path, frames, data={"reference_energies": all_electron}))


def test_an_unmarked_atom_in_a_box_sets_no_reference_energy(tmp_path, frames, caplog):
    boxed = relabelled(Atoms("H", cell=[15] * 3, pbc=True), energy=-10.7)
    outcome = forcefield.train(tiny_config(tmp_path, [boxed, *frames], data={"validation": 0}))
    assert "config_type=IsolatedAtom" in caplog.text and "H, C, O undetermined" in caplog.text
    assert abs(info(outcome.model_path)["reference_energies"]["H"] + 10.7) > 1


def test_a_stated_spin_belongs_to_its_formula(tmp_path, frames):
    oxygen = relabelled(Atoms("O2", [[0, 0, 0], [1.2, 0, 0]], info={"spin": 3}), energy=-215.0)
    calculator = forcefield.Calculator(forcefield.train(tiny_config(tmp_path, [oxygen, *frames])).model_path)
    for atoms, right, wrong in [(oxygen, 3, 1), (frames[0], 1, 3)]:
        atoms.info["spin"] = right
        assert np.isfinite(calculator.get_potential_energy(atoms))
        atoms.info["spin"] = wrong
        with pytest.raises(ValueError, match=f"at multiplicity {right} only"):
            calculator.get_potential_energy(atoms)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.cutoff": 1.05}, "Raise model.cutoff"),
        ({"data.validation": "frames.xyz"}, "shared by training and test"),
        ({"model.preset": "fast"}, "the file's model.channels still apply"),
        ({"training.minutes": 0.001}, "Raise training.minutes"),
    ],
)
def test_doubtful_settings_draw_a_warning(tmp_path, frames, caplog, monkeypatch, overrides, message):
    monkeypatch.chdir(tmp_path)
    forcefield.train(tiny_config(tmp_path, frames), overrides)
    assert message in caplog.text


def test_one_composition_trains_with_a_warning(tmp_path, frames, caplog):
    outcome = forcefield.train(tiny_config(tmp_path, frames))
    assert "per-element energies of H, C, O undetermined" in caplog.text
    assert outcome.errors["train"]["energy"]["mae"] < 500


def test_reference_energies_come_from_the_config_then_isolated_atoms_then_a_fit(tmp_path, frames, caplog):
    free = [relabelled(Atoms("H"), energy=-10.0), relabelled(Atoms("C"), energy=-48.0)]
    outcome = forcefield.train(
        tiny_config(tmp_path, free + frames, data={"reference_energies": {"H": -10.7}})
    )
    references = info(outcome.model_path)["reference_energies"]
    assert (references["H"], references["C"]) == (-10.7, -48.0)
    cohesion = 6 * 2.24 + 2 * 7.37 + 2.6  # from the tables
    expected = frames[0].get_potential_energy() + 6 * 10.7 + 2 * 48 + cohesion
    assert references["O"] == pytest.approx(expected, abs=3)
    assert "undetermined" not in caplog.text


def test_a_fit_finds_the_energies_of_varied_compositions(tmp_path):
    rng, frames = np.random.default_rng(0), []
    for copper in [0, 1, 2, 3, 4] * 2:
        atoms = bulk("Au", cubic=True)
        atoms.numbers[:copper] = 29
        atoms.rattle(0.02, rng=rng)
        frames.append(
            relabelled(atoms, energy=-3.5 * copper - 9000.25 * (4 - copper), forces=np.zeros((4, 3)))
        )
    references = info(forcefield.train(tiny_config(tmp_path, frames)).model_path)["reference_energies"]
    assert references == pytest.approx({"Cu": -3.5 + 3.49, "Au": -9000.25 + 3.81}, abs=1e-3)  # with cohesion


def test_a_one_atom_cell_is_a_crystal_and_trains_without_forces(tmp_path):
    frames = [bulk("Cu", a=size) for size in np.linspace(3.3, 3.9, 8)]
    frames = [
        relabelled(each, energy=EMT().get_potential_energy(each), stress=EMT().get_stress(each))
        for each in frames
    ]
    outcome = forcefield.train(tiny_config(tmp_path, frames, training={"epochs": 150}))
    assert outcome.errors["train"]["frames"] == 8
    assert outcome.errors["train"]["energy"]["rmse"] < 0.2 * 1000 * np.std(
        [each.get_potential_energy() for each in frames]
    )


def test_forces_alone_train_with_a_warning(tmp_path, frames, caplog):
    outcome = forcefield.train(
        tiny_config(tmp_path, [relabelled(each, forces=each.get_forces()) for each in frames])
    )
    assert "up to a constant" in caplog.text and "energy" not in outcome.errors["train"]


def test_a_rare_element_stays_in_the_training_frames(tmp_path, frames):
    frames = [relabelled(each, forces=each.get_forces()) for each in frames]
    frames[7].numbers[0] = frames[7].calc.atoms.numbers[0] = 7
    outcome = forcefield.train(tiny_config(tmp_path, frames, data={"validation": 0.9}))
    potential = forcefield.load(outcome.model_path)
    assert potential.network.weights["readout"][potential.elements.index("N")].any()


def test_a_model_trained_on_cations_refuses_neutral_molecules(tmp_path, frames):
    for each in frames:
        each.info["charge"] = 1
    calculator = forcefield.Calculator(forcefield.train(tiny_config(tmp_path, frames)).model_path)
    assert np.isfinite(calculator.get_potential_energy(frames[0]))
    with pytest.raises(ValueError, match="trained on charge 1 only"):
        calculator.get_potential_energy(sample("ethanol_test"))


def coincide(frames):
    frames[2].positions[1] = frames[2].positions[0]


def in_kcal(frames):
    frames[:] = [
        relabelled(each, energy=23.06 * each.get_potential_energy(), forces=23.06 * each.get_forces())
        for each in frames
    ]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (coincide, r"frames.xyz, frame 2, atom 0: atoms 0 and 1 are at the same point"),
        (in_kcal, "--energy-unit kcal/mol"),
        (
            lambda frames: [each.info.update(weight=0) for each in frames],
            "no labelled frame with a weight above zero",
        ),
        (
            lambda frames: frames.extend(relabelled(Atoms("H"), energy=each) for each in (-1.0, -2.0)),
            "isolated H atom",
        ),
    ],
)
def test_bad_data_are_refused_before_anything_is_written(tmp_path, frames, spoil, message):
    spoil(frames)
    with pytest.raises(InputError, match=message):
        forcefield.train(tiny_config(tmp_path, frames))
    assert not (tmp_path / "run").exists()


def test_the_checks_can_be_overruled(tmp_path, frames, caplog):
    in_kcal(frames)
    with caplog.at_level(logging.WARNING):
        assert forcefield.train(
            tiny_config(tmp_path, frames, data={"on_error": "ignore"})
        ).model_path.exists()
    assert "kcal/mol" in caplog.text


def test_a_test_set_with_another_element_is_refused_before_training(tmp_path, frames):
    ase.io.write(tmp_path / "test.xyz", sample("crystal_test"))
    with pytest.raises(InputError, match=r"test.xyz, frame 0: atom \d+ is Si"):
        forcefield.train(tiny_config(tmp_path, frames, data={"test": "test.xyz"}))
    assert not (tmp_path / "run").exists()


def test_a_misspelt_argument_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'overwrite'"):
        forcefield.train("train.yaml", overwrit=True)
