import dataclasses
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
import torch
from ase import Atoms

import forcefield
from forcefield import info
from forcefield.model.settings import Architecture
from forcefield.storage.tensorfile import checksum
from tests.support import ROOT, sample

FILES = ROOT / "tests" / "files"


def rewritten(source, path, header_changes=(), array_changes=()):
    """A copy with a valid checksum, as another program might write it."""
    with safetensors.safe_open(source, framework="np") as file:
        header = json.dumps(json.loads(file.metadata()["forcefield"]) | dict(header_changes))
    arrays = safetensors.numpy.load_file(source) | dict(array_changes)
    safetensors.numpy.save_file(arrays, path, {"forcefield": header, "sha256": checksum(header, arrays)})
    return path


@pytest.mark.parametrize("version", [1])
@pytest.mark.parametrize("kind", ["", "_polar"])
def test_a_file_of_each_released_version_gives_its_recorded_numbers(version, kind):
    path = FILES / f"model_v{version}{kind}.safetensors"
    calculator = forcefield.Calculator(path, dtype="float64", relative_energies=True, max_uncertainty=None)
    for case in json.loads((FILES / f"model_v{version}{kind}.json").read_text()):
        calculator.calculate(Atoms(**case["atoms"]), [*case["results"]])
        for name, expected in case["results"].items():
            np.testing.assert_allclose(calculator.results[name], expected, rtol=1e-7, atol=1e-6)


def test_saving_and_loading_changes_nothing(molecule_model, tmp_path):
    potential = forcefield.load(molecule_model)
    assert isinstance(potential, torch.nn.Module) and potential.elements == ["H", "C", "O"]
    facts = info(molecule_model)
    potential.save(tmp_path / "copy")
    assert info(tmp_path / "copy") == facts
    forces = [
        forcefield.Calculator(each).get_forces(sample("ethanol_test"))
        for each in (molecule_model, tmp_path / "copy")
    ]
    np.testing.assert_array_equal(*forces)


def test_weights_that_are_not_finite_never_replace_a_file(molecule_model, tmp_path):
    potential, path = forcefield.load(molecule_model), tmp_path / "model"
    path.write_bytes(b"earlier")
    potential.network.weights["readout"].data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="not finite"):
        potential.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"earlier"


@pytest.mark.parametrize("length", [0, 5, 200, -1000, -1])
def test_a_file_that_is_cut_off_is_refused(molecule_model, tmp_path, length):
    (tmp_path / "cut").write_bytes(molecule_model.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"cut: .*cut off"):
        forcefield.load(tmp_path / "cut")


def test_a_flipped_bit_is_noticed(molecule_model, tmp_path):
    content = bytearray(molecule_model.read_bytes())
    content[-100] ^= 1
    (tmp_path / "flipped").write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        forcefield.load(tmp_path / "flipped")


def test_a_pickle_is_refused_and_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "plain").write_bytes(pickle.dumps(Trap()))
    torch.save(Trap(), tmp_path / "zipped")
    for name in ("plain", "zipped"):
        with pytest.raises(ValueError, match="pickle"):
            forcefield.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"format_version": 99}, {}, "format version 99.*Upgrade"),
        ({"elements": ["H", "C", "Zz"]}, {}, "not valid"),
        ({"elements": ["C", "H", "O"]}, {}, "not valid"),
        (
            {"settings": dataclasses.asdict(Architecture(channels=500))},
            {},
            "do not fit",
        ),
        ({"compositions": [["CH4N", 0]]}, {}, "not valid"),
        ({"compositions": [["CH4", 7]]}, {}, "not valid"),
        ({"states": []}, {}, "not valid"),
        ({"radial_groups": [0, 2, 2]}, {}, "not valid"),
        ({"radial_groups": [0, 0, 1]}, {}, "do not fit"),
        ({"force_scale": float("nan")}, {}, "not finite"),
        ({}, {"extra": np.zeros(1, "f4")}, "do not fit"),
    ],
)
def test_an_impossible_header_is_refused(molecule_model, tmp_path, header, arrays, message):
    with pytest.raises(ValueError, match=message):
        forcefield.load(rewritten(molecule_model, tmp_path / "odd", header, arrays))


def test_another_models_weights_are_refused(molecule_model):
    potential, other = forcefield.load(molecule_model), forcefield.load(molecule_model)
    potential.load_state_dict(other.state_dict())
    other.references.atoms[:] += 1
    with pytest.raises(ValueError, match="another model"):
        potential.load_state_dict(other.state_dict())


def test_other_files_are_refused(tmp_path):
    safetensors.numpy.save_file({"a": np.zeros(1)}, tmp_path / "foreign")
    for name, message in [("foreign", "no model written by"), ("absent", "No such file"), (".", "folder")]:
        with pytest.raises(ValueError, match=message):
            forcefield.load(tmp_path / name)
