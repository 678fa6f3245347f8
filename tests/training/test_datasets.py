"""Training from stores, dropping frames, and large batches."""

import gc

import ase.io
import numpy as np
import pytest
import torch

import forcefield
from forcefield import info
from forcefield.data import Frame, read
from forcefield.data.writing import write_frames
from forcefield.errors import InputError
from forcefield.training import gradients
from forcefield.training import splits as preparation
from forcefield.training import trainer as loop
from tests.support import SAMPLES, sample, tiny_config


def weights(config, name, overrides=()):
    outcome = forcefield.train(config, {"output": config.with_name(name), **dict(overrides)})
    return torch.nn.utils.parameters_to_vector(forcefield.load(outcome.model_path).parameters())


def test_a_store_trains_bit_for_bit_like_its_source_also_beside_another_file(tmp_path):
    config = tiny_config(tmp_path, sample("ethanol_train", ":45"))
    frames = read(tmp_path / "frames.xyz")
    for name, part in {"all.store": frames, "first.xyz": frames[:10], "rest.store": frames[10:]}.items():
        write_frames(tmp_path / name, part)
    expected = weights(config, "memory")
    for number, names in enumerate([["all.store"], ["first.xyz", "rest.store"]]):
        assert torch.equal(
            weights(config, f"run{number}", {"data.train": [tmp_path / each for each in names]}), expected
        )


def test_training_holds_only_a_sample_of_a_store(tmp_path, monkeypatch):
    def frames_alive():
        gc.collect()
        return sum(type(each) is Frame and "a.store" in each.origin for each in gc.get_objects())

    write_frames(tmp_path / "a.store", read(SAMPLES / "ethanol_train.xyz"))
    counts, finish = [], loop.Trainer._validate
    monkeypatch.setattr(preparation, "_SAMPLE_FRAMES", 15)
    monkeypatch.setattr(
        loop.Trainer, "_validate", lambda *given: counts.append(frames_alive()) or finish(*given)
    )
    config = tiny_config(tmp_path, [], data={"train": "a.store", "validation": 0.25}, training={"epochs": 1})
    assert forcefield.train(config).errors["validation"]["frames"] == 100
    assert 30 <= counts[0] < 100


def test_a_sample_that_misses_a_composition_still_fits_its_energy(tmp_path, monkeypatch):
    frames = sample("ethanol_test", ":")
    for atoms in frames[:2]:
        atoms.numbers[atoms.numbers == 8] = 7
        atoms.calc.atoms.numbers, atoms.calc.results["energy"] = (
            atoms.numbers,
            atoms.calc.results["energy"] + 500,
        )
    monkeypatch.setattr(preparation, "_SAMPLE_FRAMES", 3)
    model = forcefield.train(tiny_config(tmp_path, frames, data={"validation": 0})).model_path
    references = info(model)["reference_energies"]
    assert references["N"] - references["O"] == pytest.approx(500, abs=3)


def test_a_streamed_test_set_with_another_element_is_refused_before_training(tmp_path):
    write_frames(tmp_path / "test.store", read(SAMPLES / "crystal_test.xyz"))
    with pytest.raises(InputError, match=r"test.store, frame 0: atom \d+ is Si"):
        forcefield.train(tiny_config(tmp_path, sample("ethanol_test", ":9"), data={"test": "test.store"}))
    assert not (tmp_path / "run").exists()


def test_a_long_epoch_is_validated_on_the_way_and_takes_the_same_steps(tmp_path, monkeypatch):
    config = tiny_config(tmp_path, sample("ethanol_test", ":21"), training={"batch_size": 4})

    def log(name):
        weights(config, name)
        rows = [row.split(",") for row in (tmp_path / name / "log.csv").read_text().splitlines()[1:]]
        return [(int(row[0]), int(row[1]), row[4]) for row in rows]

    whole = log("whole")
    monkeypatch.setattr(loop, "_STEPS_PER_ROUND", 3)
    rounds = log("rounds")
    assert [row[:2] for row in rounds] == [(1, 3), (1, 5), (2, 8), (2, 10)] and rounds[1::2] == whole


def test_a_test_set_loses_only_the_frames_that_cannot_be_evaluated(tmp_path):
    frames = sample("ethanol_test", ":30")
    frames[0].calc.results["energy"] = np.nan
    frames[1].calc.results["energy"] += 100
    ase.io.write(tmp_path / "test.xyz", frames[:20])
    errors = forcefield.train(
        tiny_config(tmp_path, frames[20:], data={"test": "test.xyz", "on_error": "drop"})
    ).errors
    assert errors["test"]["frames"] == 19 and errors["test"]["energy"]["rmse"] > 20_000


def test_a_batch_in_parts_takes_the_same_steps(tmp_path, monkeypatch):
    settings = {"optimizer": "adamw", "learning_rate": 1e-3, "batch_size": 20}
    config = tiny_config(tmp_path, sample("ethanol_test", ":21"), training=settings)
    whole = weights(config, "whole")
    monkeypatch.setattr(gradients, "_PART_COST", 600)
    parts = weights(config, "parts")
    torch.testing.assert_close(parts, whole, rtol=0, atol=1e-4)
    assert not torch.equal(parts, whole)


def test_dropping_faulty_frames_trains_like_a_file_without_them(tmp_path):
    frames = sample("ethanol_test", ":30")
    config = tiny_config(tmp_path, frames[3:])
    frames[0].calc.results["forces"][4, 1] = np.nan
    frames[1].calc.results["energy"] += 100
    frames[2].positions[1] = frames[2].positions[0]
    ase.io.write(tmp_path / "spoilt.xyz", frames)
    spoilt = {"data.train": tmp_path / "spoilt.xyz"}
    assert torch.equal(
        weights(config, "dropped", spoilt | {"data.on_error": "drop"}), weights(config, "clean")
    )
    for choice in ("stop", "ignore"):
        with pytest.raises(InputError, match=r"(?s)frame 0, atom 4.*data.on_error=drop"):
            weights(config, choice, spoilt | {"data.on_error": choice})


def test_dropping_does_not_excuse_a_wrong_sign(tmp_path):
    config = tiny_config(tmp_path, sample("ethanol_test", ":"), data={"on_error": "drop", "gradients": True})
    with pytest.raises(InputError, match=r"uphill.*read with gradients: True"):
        forcefield.train(config)
