"""Choosing among GPUs that torch only says are there."""

import pytest
import torch

from forcefield.errors import InputError
from forcefield.model import device as devices
from forcefield.training.config import load_config
from forcefield.training.runtime import gpu
from tests.support import write_config


@pytest.fixture
def two_gpus(monkeypatch):
    for name, value in {"is_available": True, "device_count": 2, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(devices, "obstacle", lambda: None)


@pytest.fixture
def working(two_gpus, monkeypatch):
    monkeypatch.setattr(torch, "ones", lambda *shape, device, real=torch.ones: real(*shape))


def test_a_gpu_that_the_build_has_no_code_for_is_passed_over(two_gpus, monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError(
            "CUDA error: no kernel image is available for execution on the device\nMore advice"
        )

    monkeypatch.setattr(torch, "ones", fail)
    assert devices.chosen_device("auto") == devices.HOST
    assert "no kernel image" in caplog.text and "More advice" not in caplog.text
    with pytest.raises(InputError, match="no kernel image"):
        devices.chosen_device("cuda")


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_ranks_take_the_gpus_in_turn(working, name):
    assert [devices.chosen_device(name, rank).index for rank in (None, 0, 1, 2, 3)] == [0, 0, 1, 0, 1]
    assert devices.chosen_device("cuda:1", 0).index == 1
    with pytest.raises(InputError, match="GPU 2 is needed"):
        devices.chosen_device("cuda:2")


def test_ranks_that_train_do_not_share_a_gpu(working, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu, "local_rank", lambda: 2)
    (tmp_path / "a.xyz").touch()
    config = load_config(write_config(tmp_path, data={"train": "a.xyz"}), {})
    with pytest.raises(InputError, match="one process per GPU"), gpu.run_device(config):
        pass
