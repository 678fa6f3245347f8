import hashlib
import os
import tempfile
from pathlib import Path

import ase.io
import pytest

from tests.model.nqx import write_nqx
from tests.support import ROOT, SAMPLES, relabelled, sample, write_config


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="use the GPU, instead of Triton's interpreter")


def pytest_configure(config):
    """Tests and their subprocesses share a kernel cache that is not the user's."""
    folder = tempfile.TemporaryDirectory(prefix="kernels-")
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("OPS_CACHE_DIR", folder.name)
    os.environ["FORCEFIELD_MODELS_URL"] = "nowhere://"  # no test may download
    if not config.getoption("--cuda"):  # most tests expect the CPU's bits
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")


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

    from ops.forms.cpu import tiling

    monkeypatch.setattr(tiling, "THREAD_BYTES", 1)
    monkeypatch.setattr(tiling, "TILE_BYTES", 700)
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def _trained(folder: Path, name: str, epochs: int, more=(), **model) -> Path:
    import forcefield

    train = [str(each) for each in (SAMPLES / f"{name}_train.xyz", *more)]
    data = {"train": train if more else train[0], "test": str(SAMPLES / f"{name}_test.xyz")}
    config = write_config(folder, data=data, model=model, training={"epochs": epochs})
    return forcefield.train(config).model_path


@pytest.fixture(scope="session")
def molecule_model(tmp_path_factory):
    """The default model, briefly trained on ethanol and its isolated atoms."""
    return _trained(tmp_path_factory.mktemp("molecule"), "ethanol", epochs=8)


@pytest.fixture(scope="session")
def crystal_model(tmp_path_factory):
    """The default model, briefly trained on silicon carbide with stress."""
    return _trained(tmp_path_factory.mktemp("crystal"), "crystal", epochs=6)


@pytest.fixture(scope="session")
def polar_molecule_model(tmp_path_factory):
    """With electrostatics, and a made-up cation that lies 10 eV above the molecule."""
    folder = tmp_path_factory.mktemp("polar-molecule")
    cations = [
        relabelled(each, energy=each.get_potential_energy() + 10, forces=each.get_forces())
        for each in sample("ethanol_train", "-60:")
    ]
    for each in cations:
        each.info["charge"] = 1
    ase.io.write(folder / "cations.xyz", cations)
    return _trained(folder, "ethanol", 4, [folder / "cations.xyz"], electrostatics=True, preset="fast")


@pytest.fixture(scope="session")
def polar_crystal_model(tmp_path_factory):
    return _trained(
        tmp_path_factory.mktemp("polar-crystal"), "crystal", 4, electrostatics=True, preset="fast"
    )


@pytest.fixture
def small_nequix(tmp_path_factory, monkeypatch):
    """A small file of random weights, which lies in the cache as nequix-oam-1."""
    from forcefield.model.pretrained import catalogue

    folder = tmp_path_factory.mktemp("pretrained")
    path = write_nqx(folder / "nequix-oam-1.nqx", [1, 6, 8, 12, 14], [8, 4], layers=2, width=8, cutoff=4.0)
    entry = catalogue.Entry("Nothing", hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setitem(catalogue.MODELS, "nequix-oam-1", entry)
    monkeypatch.setenv(catalogue.FOLDER_VARIABLE, str(folder))
    return path


@pytest.fixture
def command(capsys):
    """Gives the exit status, the output and the messages."""

    from forcefield.cli import main

    def command(*arguments):
        status = main([str(each) for each in arguments])
        return status, *capsys.readouterr()

    return command
