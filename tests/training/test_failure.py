import pickle

import pytest

import forcefield
from tests.support import relabelled, tiny_config
from tests.training.test_ranks import ranks

STILL = {"learning_rate": 1e-12, "epochs": 1}


@pytest.fixture
def differences(frames):
    """Small labels on short bonds, which the priors push apart."""
    frames = [relabelled(each, forces=0.01 * each.get_forces()) for each in frames]
    for each in frames:
        each.positions *= 0.75
    return frames


def test_an_untrained_model_is_undertrained(tmp_path, frames, command):
    status, _, messages = command("train", "--config", tiny_config(tmp_path, frames, training=STILL))
    assert status == 0 and "warning: The model is undertrained" in messages
    assert "is undertrained" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_a_failed_run_says_so_and_keeps_its_files_and_those_before(tmp_path, frames, differences, command):
    earlier = forcefield.train(tiny_config(tmp_path, frames)).model_path.read_bytes()
    config, run = tiny_config(tmp_path, differences, {"on_error": "ignore"}, training=STILL), tmp_path / "run"
    status, output, messages = command("train", "--config", config, "--overwrite")
    assert status == 1 and "validation" in output and "Report:" in output
    assert "error: Training has failed" in messages and "The likely cause" in messages
    assert "Training has failed" in (run / "report.html").read_text("utf-8")
    assert forcefield.info(run / "model.safetensors")["provenance"]["verdict"] == "failed"
    assert (run / "model.previous.safetensors").read_bytes() == earlier

    with pytest.raises(forcefield.TrainingError, match="worse than predicting zero") as caught:
        forcefield.train(config, resume=True)
    assert pickle.loads(pickle.dumps(caught.value)).outcome.verdict == "failed"


@pytest.mark.slow
def test_every_rank_of_a_failed_run_ends_with_status_1(tmp_path, differences):
    config = tiny_config(tmp_path, differences, {"on_error": "ignore"}, training=STILL)
    with ranks(*[["-m", "forcefield", "train", "--config", config]] * 2) as processes:
        messages = [each.communicate(timeout=200)[1] for each in processes]
    assert [each.returncode for each in processes] == [1, 1]
    assert all("Training has failed" in each and "Traceback" not in each for each in messages)
