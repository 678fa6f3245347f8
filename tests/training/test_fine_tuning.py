import json

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms

import forcefield
from forcefield import info
from forcefield.errors import InputError
from forcefield.training import trainer
from tests.support import SAMPLES, relabelled, sample, weights_of, write_config

STANDING_STILL = {"training.learning_rate": 1e-12, "training.epochs": 1}


@pytest.fixture
def tuning(tmp_path, molecule_model):
    def tuning(frames, **data):
        ase.io.write(tmp_path / "new.xyz", frames)
        training = {"start_from": str(molecule_model), "epochs": 10}
        return write_config(tmp_path, data={"train": "new.xyz", **data}, training=training)

    return tuning


def shifted(frames, per_molecule):
    return [
        relabelled(each, energy=each.get_potential_energy() + per_molecule, forces=each.get_forces())
        for each in frames
    ]


def predicted(path, atoms):
    calculator = forcefield.Calculator(path, max_uncertainty=None)
    return calculator.get_potential_energy(atoms), calculator.get_forces(atoms)


def test_it_beats_a_fresh_model_and_takes_the_new_level_of_theory(tmp_path, tuning, frames, molecule_model):
    ase.io.write(tmp_path / "test.xyz", shifted(sample("ethanol_test", "50:"), -4000))
    config = tuning(shifted(frames, -4000), test="test.xyz")
    tuned = forcefield.train(config)
    fresh = forcefield.train(config, {"training.start_from": None, "output": tmp_path / "fresh"})
    assert tuned.errors["test"]["forces"]["rmse"] < 0.5 * fresh.errors["test"]["forces"]["rmse"]
    assert tuned.errors["test"]["energy"]["rmse"] < 30
    provenance = info(tuned.model_path)["provenance"]
    assert provenance["training"]["start_from"]["files"] == ["ethanol_train.xyz"]
    assert str(molecule_model.parent) not in json.dumps(provenance)


def test_new_free_atoms_become_the_references(tuning, frames):
    free = [relabelled(Atoms(symbol), energy=energy) for symbol, energy in {"H": -13.0, "C": -1030.0}.items()]
    outcome = forcefield.train(tuning(free + shifted(frames, -4000)), STANDING_STILL)
    assert predicted(outcome.model_path, Atoms("C"))[0] == pytest.approx(-1030, abs=1e-9)
    assert outcome.errors["train"]["energy"]["rmse"] < 30


def substituted(frames, symbols, scale):
    """With other elements for the oxygen, and at another level of theory."""
    for number, atoms in enumerate(shifted(frames, -9000)):
        atoms, labels = atoms.copy(), atoms.calc.results
        atoms.symbols[atoms.numbers == 8] = symbols[number % len(symbols)]
        atoms.positions *= scale
        yield relabelled(atoms, **labels)


@pytest.mark.parametrize("symbols", ["S", "SPBK"])
def test_more_elements_leave_the_old_predictions(tuning, frames, molecule_model, symbols):
    config = tuning([*substituted(frames, symbols, 1.3)], on_error="ignore")
    path = forcefield.train(config, STANDING_STILL).model_path
    assert set(forcefield.load(path).elements) == {*"HCO", *symbols}
    (energy, forces), (old_energy, old_forces) = (
        predicted(each, frames[0]) for each in (path, molecule_model)
    )
    assert abs(energy - old_energy) < 0.01 and np.abs(forces - old_forces).max() < 0.01


def test_shorter_distances_move_the_wall_and_little_else(tuning, frames, molecule_model):
    config = tuning([*substituted(frames, "O", 0.93)], on_error="ignore")
    path = forcefield.train(config, STANDING_STILL).model_path
    assert info(path)["shortest_distances"][0][0] < info(molecule_model)["shortest_distances"][0][0]
    forces, old_forces = (predicted(each, frames[0])[1] for each in (path, molecule_model))
    assert np.linalg.norm(forces - old_forces) < 0.1 * np.linalg.norm(old_forces)


def test_replay_prevents_forgetting_also_across_levels_of_theory(tmp_path, tuning, caplog):
    crystals = [
        relabelled(each, energy=each.get_potential_energy() - 1000 * len(each), forces=each.get_forces())
        for each in sample("crystal_train", ":12")
    ]
    config = tuning(crystals, test=str(SAMPLES / "ethanol_test.xyz"))
    plain = forcefield.train(config)
    assert "data.train has no H, O" in caplog.text and "without data.replay" in caplog.text
    mixed = forcefield.train(config, {"data.replay": SAMPLES / "ethanol_train.xyz"}, overwrite=True)
    assert mixed.errors["test"]["forces"]["rmse"] < 0.5 * plain.errors["test"]["forces"]["rmse"]
    assert mixed.errors["replay"]["energy_per_atom"]["rmse"] < 200  # the levels differ by 10⁶ per carbon


@pytest.mark.parametrize("replay", [None, str(SAMPLES / "ethanol_train.xyz")])
def test_a_new_element_takes_the_offset_that_training_leaves(tuning, frames, molecule_model, replay):
    config = tuning(sample("crystal_train", ":12"), replay=replay)
    path = forcefield.train(config, {"training.epochs": 2}).model_path
    new, old = (info(each)["reference_energies"]["C"] for each in (path, molecule_model))
    assert new == pytest.approx(old, abs=0.02 if replay else 1e-6)


def test_a_run_that_harms_the_model_says_so(tuning, frames, caplog):
    forcefield.train(tuning(frames), {"training.learning_rate": 0.1, "training.epochs": 1})
    assert "made the model worse" in caplog.text


def test_a_run_cannot_replace_the_model_that_it_starts_from(tuning, frames, molecule_model):
    with pytest.raises(InputError, match="Choose another output"):
        forcefield.train(tuning(frames), {"output": molecule_model.parent}, overwrite=True)


def test_it_resumes_without_the_model_that_it_started_from(
    tmp_path, tuning, frames, molecule_model, monkeypatch
):
    parent = tmp_path / "parent.safetensors"
    parent.write_bytes(molecule_model.read_bytes())
    config = tuning(shifted(frames, 50), replay=str(SAMPLES / "ethanol_train.xyz"))
    settings = {"training.start_from": parent, "training.epochs": 2}
    alone = forcefield.train(config, settings | {"output": tmp_path / "alone"})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(trainer.Trainer, "_validate", lambda *_: 1 / 0)
        forcefield.train(config, settings)
    with pytest.raises(InputError, match="start_from was"):
        forcefield.train(config, settings | {"training.start_from": alone.model_path}, resume=True)
    parent.unlink()
    assert torch.equal(weights_of(forcefield.train(config, settings, resume=True)), weights_of(alone))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.cutoff": 4}, "has cutoff 5, but the config asks for 4"),
        ({"model.preset": "fast"}, "has channels 24, but the config asks for 16"),
        ({"training.start_from": "absent.safetensors"}, "training.start_from: .*absent.* cannot be read"),
        ({"training.start_from": None, "data.replay": SAMPLES / "ethanol_train.xyz"}, "is for fine-tuning"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, tuning, frames, overrides, message):
    with pytest.raises(InputError, match=message):
        forcefield.train(tuning(frames), overrides)
    assert not (tmp_path / "run").exists()
