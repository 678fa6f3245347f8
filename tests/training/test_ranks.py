"""Real ranks on loopback."""

import json
import signal
import socket
from contextlib import ExitStack, contextmanager

import ase.io
import numpy as np
import pytest
import torch

import forcefield
from forcefield.data import read
from forcefield.data.writing import write_frames
from forcefield.training.runtime.ranks import balanced_partition
from forcefield.training.step import TrainStep
from tests.model.test_own_network import Awkward, seeded
from tests.support import (
    log_of,
    progress_in,
    python,
    relabelled,
    sample,
    started,
    tiny_config,
    wait_for,
    write_config,
)

LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"}
RECORDING = """
import sys, numpy
from forcefield.cli import main
from forcefield.training.step import TrainStep

def recorded(*arguments, real=TrainStep.gradient, seen=[]):
    seen.append(real(*arguments))
    numpy.save(sys.argv[1], [[*each.values.tolist(), each.loss] for each in seen])
    return seen[-1]

TrainStep.gradient = recorded
sys.exit(main(["train", *sys.argv[2:]]))
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@contextmanager
def ranks(*commands):
    """One process per list of Python's arguments, with the environment that torchrun would give it."""
    common = LOOPBACK | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": free_port(),
        "WORLD_SIZE": str(len(commands)),
    }
    with ExitStack() as stack:
        yield [
            stack.enter_context(started(*each, RANK=str(at), **common)) for at, each in enumerate(commands)
        ]


def uneven_frames():
    """Molecules and crystals, with every mixture of labels and weights."""
    frames = []
    for number, atoms in enumerate(sample("ethanol_test", ":14") + sample("crystal_test", ":5")):
        lacking = ["energy", "forces", "stress", None][number % 4]
        frames.append(
            relabelled(atoms, **{key: each for key, each in atoms.calc.results.items() if key != lacking})
        )
        frames[-1].info["weight"] = 1 + number % 3
    return frames


@pytest.mark.parametrize(("count", "file"), [(2, "frames.xyz"), (4, "frames.store")])
@pytest.mark.slow
def test_ranks_give_the_gradient_and_the_errors_of_one_process(tmp_path, monkeypatch, count, file):
    # The last batch has one frame, so some ranks have none.
    training = {"epochs": 1, "batch_size": 5, "optimizer": "adamw", "learning_rate": 1e-3}
    data = {"train": file, "validation": 0.16, "on_error": "ignore"}
    config = tiny_config(tmp_path, uneven_frames(), data=data, training=training)
    write_frames(tmp_path / "frames.store", read(tmp_path / "frames.xyz"))
    seen, real = [], TrainStep.gradient
    monkeypatch.setattr(TrainStep, "gradient", lambda *given: seen.append(real(*given)) or seen[-1])
    alone = forcefield.train(config, {"output": tmp_path / "alone"})

    (tmp_path / "record.py").write_text(RECORDING)
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    script = [tmp_path / "record.py", tmp_path / "seen.npy", "--config", config]
    finished = python(*launcher, f"--nproc-per-node={count}", *script)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("Model:") == finished.stderr.count(f"on {count} ranks") == 1

    assert len(seen) == 4
    for together, (values, loss, _) in zip(np.load(tmp_path / "seen.npy"), seen, strict=True):
        assert np.linalg.norm(together[:-1] - values.numpy()) < 1e-5 * torch.linalg.norm(values)
        assert together[-1] == pytest.approx(loss, rel=1e-5)
    (row,), (expected,) = log_of(tmp_path / "run"), log_of(tmp_path / "alone")
    for key in row.keys() - {"seconds"}:
        assert float(row[key] or 0) == pytest.approx(float(expected[key] or 0), rel=1e-4)
    errors = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert errors["validation"]["forces"]["rmse"] == pytest.approx(
        alone.errors["validation"]["forces"]["rmse"], rel=1e-4
    )


@pytest.mark.slow
def test_a_rank_that_dies_or_is_stopped_ends_the_run_which_goes_on_with_other_ranks(tmp_path, frames):
    config, run = tiny_config(tmp_path, frames, training={"epochs": 10**6}), tmp_path / "run"
    command, steps = ["-m", "forcefield", "train", "--config", config], 0
    for count, victim, number in [(2, 1, signal.SIGKILL), (3, 2, signal.SIGTERM), (2, 0, signal.SIGKILL)]:
        goal = len(log_of(run)) + 2
        with ranks(*[command + ["--resume"] * (steps > 0)] * count) as processes:
            wait_for(lambda goal=goal: len(log_of(run)) > goal, processes[0])
            processes[victim].send_signal(number)
            messages = [each.communicate(timeout=60)[1] for each in processes]
        assert [each.returncode for each in processes] == [
            -number if at == victim else 1 for at in range(count)
        ]
        assert "Traceback" not in "".join(messages)
        assert ("no contact" if number == signal.SIGKILL else "asked to stop") in messages[victim == 0]
        assert progress_in(run)["steps"] > steps or victim == 0
        steps = progress_in(run)["steps"]
    epochs = progress_in(run)["epoch"] + 1
    forcefield.train(config, {"training.epochs": epochs}, resume=True)
    assert [int(row["steps"]) for row in log_of(run)] == list(range(4, 4 * epochs + 1, 4))


@pytest.mark.slow
def test_ranks_that_read_different_data_are_refused(tmp_path, frames):
    command = ["-m", "forcefield", "train", "--config", tiny_config(tmp_path, frames)]
    ase.io.write(tmp_path / "other.xyz", frames[::-1])
    with ranks(command, [*command, f"data.train={tmp_path / 'other.xyz'}"]) as processes:
        messages = [each.communicate(timeout=100)[1] for each in processes]
    assert [each.returncode for each in processes] == [
        1,
        2,
    ] and "Ranks 1 and 0 differ in data" in messages[1]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("size", [1, 2, 5, 40])
def test_partitions_cover_a_batch_once_and_differ_by_less_than_a_frame(size):
    costs = np.random.default_rng(size).lognormal(6, 1, 32).astype(int)
    parts = [balanced_partition(costs, rank, size) for rank in range(size)]
    assert sorted(at for part in parts for at in part) == list(range(32))
    loads = [costs[part].sum() for part in parts]
    assert max(loads) - min(loads) <= costs[parts[np.argmax(loads)]].min()


OWN_NETWORK = """
import sys, torch, forcefield
from tests.model.test_own_network import Awkward
torch.manual_seed(int(sys.argv[2]))  # only the weights of rank 0 may count
forcefield.train(sys.argv[1], network=Awkward(dropout=0))
"""


@pytest.mark.slow
def test_a_users_network_trains_on_two_ranks_as_on_one(tmp_path, frames):
    ase.io.write(tmp_path / "frames.xyz", frames)
    training = {"epochs": 2, "batch_size": 6, "optimizer": "adamw"}
    config = write_config(tmp_path, data={"train": "frames.xyz"}, training=training)
    with ranks(*(["-c", OWN_NETWORK, config, seed] for seed in (0, 1))) as processes:
        alone = forcefield.train(config, {"output": tmp_path / "alone"}, network=seeded(Awkward, dropout=0))
        messages = [each.communicate(timeout=200)[1] for each in processes]
    assert [each.returncode for each in processes] == [0, 0], messages
    errors = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert errors["train"]["forces"]["rmse"] == pytest.approx(
        alone.errors["train"]["forces"]["rmse"], rel=1e-4
    )
    for loss in ("train_loss", "validation_loss"):
        found, expected = (float(log_of(tmp_path / name)[-1][loss]) for name in ("run", "alone"))
        assert found == pytest.approx(expected, rel=1e-4)
