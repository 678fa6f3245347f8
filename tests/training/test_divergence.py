import math

import numpy as np
import pytest
import torch

import forcefield
from forcefield import info
from forcefield.errors import RunError
from forcefield.training import trainer
from forcefield.training.optim.schedule import Schedule
from forcefield.training.runtime import checkpoint
from forcefield.training.step import TrainStep
from tests.support import log_of, progress_in, relabelled, tiny_config


@pytest.fixture(autouse=True)
def saving_at_every_step(monkeypatch):
    monkeypatch.setattr(trainer, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(trainer, "_SAVING_FRACTION", math.inf)


def spoil_rate(monkeypatch, is_spoilt, rate):
    real = Schedule.rate
    monkeypatch.setattr(
        Schedule, "rate", lambda self: rate if is_spoilt(self._progress.steps) else real(self)
    )


def validation_losses(folder):
    return [float(row["validation_loss"]) for row in log_of(folder)]


@pytest.mark.parametrize("epochs", [1, 20])
def test_a_run_that_never_settles_writes_no_model_and_goes_on_at_a_lower_rate(tmp_path, frames, epochs):
    config = tiny_config(
        tmp_path, frames, training={"learning_rate": 1e12, "epochs": epochs, "batch_size": 12}
    )
    with pytest.raises(RunError, match="learning_rate"):
        forcefield.train(config)
    assert not (tmp_path / "run" / "model.safetensors").exists()
    assert all(
        np.isfinite(each).all()
        for each in checkpoint.FORMAT.read(tmp_path / "run" / "state.safetensors").arrays.values()
    )
    outcome = forcefield.train(config, {"training.learning_rate": 0.1, "training.epochs": 25}, resume=True)
    assert outcome.errors["train"]["forces"]["rmse"] < 600


@pytest.mark.parametrize(("rate", "skips"), [(60.0, 0), (math.nan, 6)])
def test_one_wild_step_is_rolled_back(tmp_path, frames, monkeypatch, caplog, rate, skips):
    spoil_rate(monkeypatch, lambda steps: steps == 13, rate)
    forcefield.train(tiny_config(tmp_path, frames, training={"epochs": 12}))
    losses = validation_losses(tmp_path / "run")
    best = 1 + np.argmin(losses[:3])
    assert caplog.text.count(f"returns to the weights of epoch {best}") == 1
    assert losses[-1] < losses[best - 1] and progress_in(tmp_path / "run")["skips"] == skips


def test_a_lone_bad_gradient_is_only_skipped(tmp_path, frames, monkeypatch, caplog):
    real, calls = TrainStep.gradient, iter(range(10**6))

    def gradient(*arguments):
        result = real(*arguments)
        result.values[0] *= torch.nan if next(calls) == 4 else 1
        return result

    monkeypatch.setattr(TrainStep, "gradient", gradient)
    forcefield.train(tiny_config(tmp_path, frames))
    assert "Step 5 is skipped" in caplog.text and "diverged" not in caplog.text


def test_a_finished_run_keeps_its_results_if_training_it_further_fails(tmp_path, frames, monkeypatch):
    config = tiny_config(tmp_path, frames)
    forcefield.train(config)
    results = [tmp_path / "run" / name for name in ("model.safetensors", "metrics.json", "report.html")]
    before = [each.read_bytes() for each in results]
    spoil_rate(monkeypatch, lambda steps: True, 1e30)
    with pytest.raises(RunError, match="diverged"):
        forcefield.train(config, {"training.epochs": 20}, resume=True)
    assert [each.read_bytes() for each in results] == before


def test_huge_labels_are_no_explosion(tmp_path, frames):
    frames[3] = relabelled(frames[3], energy=1e4, forces=1e3 * frames[3].get_forces())
    forcefield.train(tiny_config(tmp_path, frames, data={"on_error": "ignore", "validation": 0}))
    assert progress_in(tmp_path / "run")["skips"] == 0


def test_a_run_that_diverges_late_keeps_its_last_good_model_and_the_previous_runs(
    tmp_path, frames, monkeypatch
):
    config = tiny_config(tmp_path, frames, training={"epochs": 10})
    previous = forcefield.train(config).model_path.read_bytes()
    spoil_rate(monkeypatch, lambda steps: steps >= 12, 1e30)
    with pytest.raises(RunError, match="The model is that of epoch") as caught:
        forcefield.train(config, overwrite=True)
    best = 1 + np.argmin(validation_losses(tmp_path / "run")[:3])
    assert f"epoch {best}." in str(caught.value)
    assert info(tmp_path / "run" / "model.safetensors")["provenance"]["best_epoch"] == best
    assert (tmp_path / "run" / "model.previous.safetensors").read_bytes() == previous
