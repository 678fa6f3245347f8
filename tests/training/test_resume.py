"""Stopping a run in every way, and going on."""

import errno
import fcntl
import json
import math
import os
import random
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch

import forcefield
from forcefield import info
from forcefield.errors import InputError, RunError
from forcefield.model.settings import PRESETS
from forcefield.training import trainer
from forcefield.training.optim.optimizer import Optimizer
from forcefield.training.runtime import checkpoint
from forcefield.training.step import TrainStep
from tests.support import (
    ROOT,
    TINY_MODEL,
    log_of,
    progress_in,
    sample,
    started,
    tiny_config,
    wait_for,
    weights_of,
)

FILES = ROOT / "tests" / "files"
SAVING_OFTEN = """
import sys
from forcefield.cli import main
from forcefield.training import trainer
trainer._SECONDS_BETWEEN_SAVES, trainer._SAVING_FRACTION = 0.02, 0.5
sys.exit(main(["train", *sys.argv[1:]]))
"""


@pytest.fixture
def interrupt(monkeypatch):
    """Trains, with a Ctrl-C during that step of the command."""

    def interrupt(config, step, overrides=None, **options):
        steps, real = iter(range(1, 10**9)), Optimizer.step

        def spy(*arguments):
            if next(steps) == step:
                signal.raise_signal(signal.SIGINT)
            return real(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Optimizer, "step", spy)
            forcefield.train(config, overrides, **options)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield interrupt
    signal.signal(signal.SIGINT, before)


def timeless(folder):
    return [row | {"seconds": None} for row in log_of(folder)]


@pytest.mark.parametrize(("optimizer", "stops"), [("soap", [8]), ("soap", [1, 5, 7]), ("adamw", [6])])
def test_an_interrupted_run_ends_with_the_same_bits(tmp_path, frames, interrupt, optimizer, stops):
    config = tiny_config(tmp_path, frames, training={"epochs": 4, "optimizer": optimizer})
    alone = forcefield.train(config, {"output": tmp_path / "alone"})
    for number, steps in enumerate(stops):
        interrupt(config, steps, resume=number > 0)
        assert progress_in(tmp_path / "run")["steps"] == sum(stops[: number + 1])
    resumed = forcefield.train(config, resume=True)
    assert torch.equal(weights_of(resumed), weights_of(alone)) and resumed.errors == alone.errors
    assert timeless(tmp_path / "run") == timeless(tmp_path / "alone")


@pytest.mark.slow
def test_a_process_killed_at_random_moments_ends_with_the_same_bits(tmp_path, frames):
    config, run = tiny_config(tmp_path, frames, training={"epochs": 150, "threads": 2}), tmp_path / "run"
    alone, rng, reached = forcefield.train(config, {"output": tmp_path / "alone"}), random.Random(0), [-1]
    for flags in ([], ["--resume"], ["--resume"]):
        with started("-c", SAVING_OFTEN, "--config", config, *flags) as process:
            wait_for(
                lambda: (run / "config.yaml").exists() and progress_in(run)["steps"] > reached[-1], process
            )
            time.sleep(rng.uniform(0, 0.15))
        assert process.returncode == -signal.SIGKILL
        reached.append(progress_in(run)["steps"])
    (run / ".0123456789ab.state.safetensors").write_bytes(b"half a state")
    assert 0 < reached[-1] < 600
    assert torch.equal(weights_of(forcefield.train(config, resume=True)), weights_of(alone))
    assert timeless(run) == timeless(tmp_path / "alone") and not list(run.glob(".*.safetensors"))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_running_process_holds_its_folder_and_saves_on_a_signal(tmp_path, frames, number, status):
    config, run = tiny_config(tmp_path, frames, training={"epochs": 10**6}), tmp_path / "run"
    with started("-m", "forcefield", "train", "--config", config) as process:
        wait_for(lambda: len(log_of(run)) > 2, process)
        for options in ({}, {"resume": True}, {"overwrite": True}):
            with pytest.raises(InputError, match="Another run is using"):
                forcefield.train(config, **options)
        process.send_signal(number)
        messages = process.communicate(timeout=60)[1]
    steps = progress_in(run)["steps"]
    assert (
        process.returncode == status and f"saved at step {steps}" in messages and "Traceback" not in messages
    )
    assert steps >= int(log_of(run)[-1]["steps"])
    assert forcefield.load(run / "model.safetensors").elements == ["H", "C", "O"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_loses_nothing(tmp_path, frames):
    config, run = tiny_config(tmp_path, frames, training={"epochs": 10**6}), tmp_path / "run"
    with started("-c", SAVING_OFTEN, "--config", config) as process:
        wait_for((run / "model.safetensors").exists, process)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
        messages = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "--resume" in messages and "Traceback" not in messages
    assert not list(run.glob(".*.safetensors")) and forcefield.load(run / "model.safetensors")
    epochs = progress_in(run)["epoch"] + 1
    forcefield.train(config, {"training.epochs": epochs}, resume=True)
    assert [int(row["epoch"]) for row in log_of(run)] == list(range(1, epochs + 1))


def test_a_folder_moved_with_its_data_resumes_from_its_own_config(tmp_path, frames, interrupt):
    (tmp_path / "old").mkdir()
    config = tiny_config(tmp_path / "old", frames)
    alone = forcefield.train(config, {"output": tmp_path / "alone"})
    interrupt(config, 5)
    moved = (tmp_path / "old").rename(tmp_path / "new")
    ase.io.write(moved / "renamed.traj", ase.io.read(moved / "frames.xyz", ":"))
    resumed = forcefield.train(
        moved / "run" / "config.yaml", {"data.train": moved / "renamed.traj"}, resume=True
    )
    assert resumed.model_path.parent == moved / "run" and torch.equal(weights_of(resumed), weights_of(alone))


def test_resuming_needs_a_whole_state(tmp_path, frames):
    config, path = tiny_config(tmp_path, frames), tmp_path / "run" / "state.safetensors"
    with pytest.raises(InputError, match="nothing to resume"):
        forcefield.train(config, resume=True)
    assert not path.parent.exists()
    model = forcefield.train(config).model_path.read_bytes()
    whole, contents = path.read_bytes(), checkpoint.FORMAT.read(path)
    for spoil, message in [
        (lambda: path.write_bytes(whole[:-9]), "cut off"),
        (lambda: path.write_bytes(whole[:-9] + b"123456789"), "damaged"),
        (lambda: path.write_bytes(model), "no run state"),
        (lambda: torch.save({}, path), "pickle"),
        (lambda: contents.header.update(progress=1) or checkpoint.FORMAT.write(path, contents), "not valid"),
        (
            lambda: contents.header.update(format_version=99) or checkpoint.FORMAT.write(path, contents),
            "Upgrade",
        ),
    ]:
        spoil()
        with pytest.raises(InputError, match=f"state.safetensors: .*{message}"):
            forcefield.train(config, resume=True)
    assert (tmp_path / "run" / "model.safetensors").read_bytes() == model


def test_changed_data_or_settings_are_refused_by_name(
    tmp_path, frames, interrupt, molecule_model, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config = tiny_config(tmp_path, frames)
    interrupt(config, 5)
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    ase.io.write("fewer.xyz", frames[:-1])
    frames[3].calc.results["forces"][0, 0] += 1e-6
    ase.io.write("edited.xyz", frames)
    for overrides, message in [
        ({"data.train": "fewer.xyz"}, "data.train: .*fewer.xyz has 23 frames, where frames.xyz had 24"),
        ({"data.train": "edited.xyz"}, "edited.xyz differs"),
        ({"data.gradients": True}, "frames.xyz differs .* reader options"),
        ({"data.test": "fewer.xyz"}, "data.test.test had no file, and now has fewer.xyz"),
        ({"data.validation": 0.2}, "data.validation was 0.05, and is now 0.2"),
        ({"model.channels": 4, "model.cutoff": 4}, "cutoff was 5.0, and is now 4.0; model.channels was 8"),
        ({"training.batch_size": 3}, "training.batch_size was 7"),
        ({"training.start_from": molecule_model}, "training.start_from was None"),
    ]:
        with pytest.raises(InputError, match=message):
            forcefield.train(config, overrides, resume=True)
    assert {path: path.read_bytes() for path in (tmp_path / "run").iterdir()} == before


def test_a_finished_run_stays_as_it_is_until_its_budget_grows(tmp_path, frames, caplog):
    config = tiny_config(tmp_path, frames, training={"epochs": 5})
    first = forcefield.train(config)
    weights = weights_of(first)
    again = forcefield.train(config, resume=True)
    assert again.errors == first.errors and torch.equal(weights_of(again), weights)
    assert "already spent" in caplog.text
    longer = forcefield.train(config, {"training.epochs": 30}, resume=True)
    assert len(log_of(tmp_path / "run")) == 30 and "training.epochs was 5, and is now 30" in caplog.text
    assert longer.errors["train"]["forces"]["rmse"] < 0.7 * first.errors["train"]["forces"]["rmse"]


def test_a_budget_in_minutes_goes_on_where_it_was(tmp_path, frames, interrupt):
    config, run = tiny_config(tmp_path, frames), tmp_path / "run"
    interrupt(config, 9, {"training.minutes": 60})
    first = progress_in(run)
    interrupt(config, 9, {"training.minutes": 60}, resume=True)
    second = progress_in(run)
    assert 0 < first["share"] < second["share"] < 0.5 and first["seconds"] < second["seconds"]
    forcefield.train(config, {"training.minutes": 0.001}, resume=True)
    assert progress_in(run)["steps"] == 18 and (run / "metrics.json").exists()


def test_a_handler_of_the_callers_own_is_called_after_the_save(tmp_path, frames, monkeypatch):
    seen, step = [], trainer.Trainer._step
    monkeypatch.setattr(
        trainer.Trainer, "_step", lambda self: (step(self), signal.raise_signal(signal.SIGTERM))
    )
    before = signal.signal(signal.SIGTERM, lambda *_: seen.append(progress_in(tmp_path / "run")["steps"]))
    try:
        with pytest.raises(RunError, match="asked to stop"):
            forcefield.train(tiny_config(tmp_path, frames))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert seen == [1]


def test_tensorboard_shows_each_validation_once(tmp_path, frames, interrupt):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    config = tiny_config(tmp_path, frames, training={"epochs": 3, "tensorboard": True})
    interrupt(config, 6)
    forcefield.train(config, resume=True)
    events = (
        reader.EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload().Scalars("validation_loss")
    )
    rows = log_of(tmp_path / "run")
    assert [each.step for each in events] == [int(row["steps"]) for row in rows] == [4, 8, 12]
    assert [each.value for each in events] == pytest.approx(
        [float(row["validation_loss"]) for row in rows], 1e-5
    )


@pytest.mark.parametrize("version", range(1, checkpoint.FORMAT.version + 1))
def test_a_state_of_each_format_version_goes_on_as_recorded(tmp_path, version):
    run = shutil.copytree(FILES / f"run_v{version}", tmp_path / "run")
    forcefield.train(run / "config.yaml", resume=True)
    expected = json.loads((run / "expected.json").read_text())
    assert info(run / "model.safetensors")["provenance"]["steps"] == expected["steps"]
    losses = [float(row["validation_loss"]) for row in log_of(run)]
    np.testing.assert_allclose(losses, expected["validation_losses"], rtol=1e-3)


RESULTS = ("model.safetensors", "report.html", "metrics.json")


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    forcefield.train(tiny_config(folder, sample("ethanol_test", ":8")))
    return folder


@pytest.fixture
def finished(finished_run, tmp_path):
    """The config and the folder of a finished run."""
    copy = shutil.copytree(finished_run, tmp_path / "copy")
    return copy / "train.yaml", copy / "run"


def last_results(run):
    names = RESULTS if (run / "metrics.json").exists() else [n.replace(".", ".previous.") for n in RESULTS]
    return [(run / name).read_bytes() for name in names]


def test_results_outlast_any_number_of_interrupted_runs(finished, interrupt):
    config, run = finished
    (run / "model.safetensors").chmod(0o600)
    (run / "report.html").rename(run.with_name("page.html"))
    (run / "report.html").symlink_to("../page.html")
    before, longer = last_results(run), {"training.epochs": 5000}
    interrupt(config, 30, longer, resume=True)
    assert [(run / name).read_bytes() for name in RESULTS] == before
    assert info(run / "model.unfinished.safetensors")["provenance"]["best_epoch"] > 2
    for how in ("overwrite", "overwrite", "resume"):
        interrupt(config, 4, longer, **{how: True})
        assert last_results(run) == before and not (run / "metrics.json").exists()
    forcefield.train(config, {"training.epochs": 9}, resume=True)
    assert all(new != old for new, old in zip(last_results(run), before, strict=True))
    assert not [*run.glob("*.previous.*"), *run.glob("*.unfinished.*")]
    assert (run / "report.html").is_symlink() and (run / "model.safetensors").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("how", ["resume", "overwrite"])
def test_results_belong_together_wherever_a_kill_falls(finished, monkeypatch, how):
    """A kill leaves the folder as it is before one of the renamings and deletions."""
    config, run = finished
    before, seen = last_results(run), []

    def watching(real):
        return lambda *arguments: (seen.append(last_results(run)), real(*arguments))

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, watching(getattr(Path, name)))
    forcefield.train(config, {"training.epochs": 9}, **{how: True})
    after = last_results(run)
    assert after != before and before in seen and all(each in (before, after) for each in seen)


def test_the_users_own_files_in_the_folder_are_kept(finished, interrupt):
    config, run = finished
    own = config.with_name("config.yaml")
    own.write_text(text := config.read_text().replace("output: run", "output: ."))
    for path in (own, config):
        interrupt(path, 1, {"output": own.parent}, overwrite=True)
    assert own.read_text() == text
    interrupt(own.with_name("config.resolved.yaml"), 1, resume=True)

    interrupt(run / "config.yaml", 1, {"training.epochs": 77}, resume=True)
    assert "epochs: 77" in (run / "config.yaml").read_text()
    (run / "log.csv").unlink()
    (run / "log.csv").symlink_to("../frames.xyz")
    with pytest.raises(InputError, match=r"its own input, .*log\.csv"):
        forcefield.train(config, overwrite=True)


def test_a_state_opens_after_a_first_loss_that_is_not_finite(tmp_path, frames, interrupt, monkeypatch):
    config, path = tiny_config(tmp_path, frames), tmp_path / "run" / "state.safetensors"
    with monkeypatch.context() as patch:
        patch.setattr(TrainStep, "validate", lambda _: (math.nan, 1.0, {}))
        interrupt(config, 1)
    interrupt(config, 1, resume=True)
    contents = checkpoint.FORMAT.read(path)
    contents.header["progress"]["best_loss"] = sys.float_info.max  # as version 0.1 wrote it
    contents.header["format_version"] = 1
    checkpoint.FORMAT.write(path, contents)
    interrupt(config, 4, resume=True)
    assert progress_in(path.parent)["best_epoch"] == 1


def as_a_spreadsheet_saves(text):
    return ("\ufeff" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n") + ";;;\r\n").encode()


@pytest.mark.parametrize("save", [as_a_spreadsheet_saves, lambda _: b""], ids=["spreadsheet", "emptied"])
def test_the_log_is_whole_whatever_became_of_its_file(finished, interrupt, save):
    config, run = finished
    before = log_of(run)
    (run / "log.csv").write_bytes(save((run / "log.csv").read_text()))
    interrupt(config, 3, {"training.epochs": 9}, resume=True)
    assert log_of(run)[:2] == before and [row["epoch"] for row in log_of(run)][:3] == ["1", "2", "3"]


@pytest.mark.parametrize(
    "save",
    [
        as_a_spreadsheet_saves,
        lambda text: (text + "9,72,3,1,1,1,1,\n10,8").replace(",", "\t").encode("utf-16"),
    ],
)
def test_a_released_runs_log_is_read_as_a_spreadsheet_saves_it(tmp_path, interrupt, save):
    run = shutil.copytree(FILES / "494f37b", tmp_path / "copy") / "run"
    before = log_of(run)
    (run / "log.csv").write_bytes(save((run / "log.csv").read_text()))
    interrupt(run / "config.yaml", 1, resume=True)
    assert log_of(run) == before


def test_training_runs_from_a_mapping_and_without_flock(finished, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.chdir(finished[0].parent)
    config = {"data": {"train": Path("frames.xyz")}, "model": TINY_MODEL, "output": "other"}
    outcome = forcefield.train(config, ["training.epochs=2"])
    assert outcome.errors == json.loads((finished[1] / "metrics.json").read_text())
    assert "training" not in config and not [*Path("other").glob("*.marker")]


def test_a_run_resumes_although_it_lacks_newer_settings(finished):
    config, run = finished
    contents = checkpoint.FORMAT.read(run / "state.safetensors")
    stored = contents.header["config"]
    del stored["training"]["dipole_weight"], stored["model"]["electrostatics"], stored["data"]["on_error"]
    del contents.header["progress"]["rollbacks"]
    assert {"share", "warm_share"} < contents.header["progress"].keys()
    checkpoint.FORMAT.write(run / "state.safetensors", contents)
    for key, value, was in [("training.dipole_weight", 1, 0.0), ("model.electrostatics", True, False)]:
        with pytest.raises(InputError, match=f"{key} was {was}"):
            forcefield.train(config, {key: value}, resume=True)
    before = json.loads((run / "metrics.json").read_text())
    assert forcefield.train(config, resume=True).errors == before


def test_the_stored_network_decides_its_shape_although_its_preset_has_changed(finished, monkeypatch):
    config, run = finished
    before = json.loads((run / "metrics.json").read_text())
    monkeypatch.setitem(PRESETS, "default", PRESETS["default"]._replace(shape={"layers": 3}))
    for overrides in ({}, {"model.preset": "default"}):
        assert forcefield.train(config, overrides, resume=True).errors == before
    with pytest.raises(InputError, match=r"model\.layers was 2, and is now 1"):
        forcefield.train(config, {"model.preset": "fast"}, resume=True)


def test_a_potential_in_memory_is_fine_tuned_and_resumed_like_its_file(finished):
    config, run = finished
    path, other = run / "model.safetensors", run.with_name("other")
    parent = forcefield.load(path).double().requires_grad_(False)
    by_file = forcefield.train(config, {"training.start_from": path, "output": run.with_name("by_file")})
    in_memory = {"training.start_from": parent, "output": other}
    assert forcefield.train(config, in_memory).errors == by_file.errors
    assert parent.digest() == forcefield.load(path).digest()
    assert forcefield.train(config, in_memory, resume=True).errors == by_file.errors
    assert forcefield.train(other / "config.yaml", resume=True).errors == by_file.errors
    with pytest.raises(InputError, match=r"training\.start_from was"):
        changed = in_memory | {"training.start_from": forcefield.load(by_file.model_path)}
        forcefield.train(config, changed, resume=True)
