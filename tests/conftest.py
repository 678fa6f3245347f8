import os
import tempfile
from pathlib import Path

import pytest

from tests.support import ROOT, SAMPLES, write_config


def pytest_configure(config):
    """Tests and their subprocesses share a kernel cache that is not the user's."""
    folder = tempfile.TemporaryDirectory(prefix="kernels-")
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("OPS_CACHE_DIR", folder.name)


def pytest_make_parametrize_id(val):
    """Compressed bytes hold a time stamp, but parallel workers must agree on each test's name."""
    return "bytes" if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def shared():
    """The folder of public reference data beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data folder ../shared is absent")
    return folder


@pytest.fixture
def threads(request, monkeypatch):
    """That many threads, which cut even the smallest work into several tiles each."""
    import torch

    from ops.forms import tiling

    monkeypatch.setattr(tiling, "THREAD_BYTES", 1)
    monkeypatch.setattr(tiling, "TILE_BYTES", 700)
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def _trained(folder: Path, name: str, epochs: int) -> Path:
    import forcefield

    data = {"train": str(SAMPLES / f"{name}_train.xyz"), "test": str(SAMPLES / f"{name}_test.xyz")}
    return forcefield.train(write_config(folder, data=data, training={"epochs": epochs})).model_path


@pytest.fixture(scope="session")
def molecule_model(tmp_path_factory):
    """The default model, briefly trained on ethanol and its isolated atoms."""
    return _trained(tmp_path_factory.mktemp("molecule"), "ethanol", epochs=8)


@pytest.fixture(scope="session")
def crystal_model(tmp_path_factory):
    """The default model, briefly trained on silicon carbide with stress."""
    return _trained(tmp_path_factory.mktemp("crystal"), "crystal", epochs=6)


@pytest.fixture
def command(capsys):
    """Gives the exit status, the output and the messages."""

    from forcefield.cli import main

    def command(*arguments):
        status = main([str(each) for each in arguments])
        return status, *capsys.readouterr()

    return command
