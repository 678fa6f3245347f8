import dataclasses

import numpy as np
import pytest
from ase import units

from forcefield.data import Frame, read
from forcefield.data.options import ReadOptions
from forcefield.data.store import Store
from forcefield.data.writing import write_frames
from forcefield.errors import InputError
from tests.support import ROOT


def varied():
    """The frames of tests/files/data_v1.store."""
    positions, forces = np.array([[0, 0, 0], [0.125, 0, 1]]), np.array([[0, 0.5, 1], [0, -0.5, -1]])
    slab = Frame(np.array([8, 1]), positions, np.diag([3.0, 4, 5]), np.array([True, False, True]))
    extras = {
        "info": {"note": 'Å "b"\n', "dipole": np.array([0.1, 0.2, 0.3]), "step": 7},
        "arrays": {"tags": np.array([1, 2]), "names": np.array(["a", "bc"]), "free": np.array([True, False])},
    }
    described = {"weight": 0.5, "charge": -1, "spin": 1, "config_type": "slab"}
    return [
        dataclasses.replace(
            slab, energy=-9400.123456789, forces=forces, stress=np.eye(3), **described, **extras
        ),
        Frame(np.array([118]), np.zeros((1, 3)), np.zeros((3, 3)), np.zeros(3, bool), energy=0.0),
        dataclasses.replace(slab, forces=forces),
    ]


def assert_identical(found, expected):
    for frame, truth in zip(found, expected, strict=True):
        np.testing.assert_equal(vars(frame) | {"origin": None}, vars(truth) | {"origin": None})
        assert [each.dtype for each in frame.arrays.values()] == [
            each.dtype for each in truth.arrays.values()
        ]


def test_a_store_keeps_everything_and_gives_any_frame(tmp_path):
    write_frames(tmp_path / "a.store", varied())
    (tmp_path / "a.store").rename(tmp_path / "renamed")
    assert_identical(read(tmp_path / "renamed"), varied())
    store = Store(tmp_path / "renamed", ReadOptions())
    assert_identical([store[2], store[0]], varied()[::-2])


def test_version_1_opens():
    assert_identical(read(ROOT / "tests/files/data_v1.store"), varied())


def test_a_newer_version_is_refused(tmp_path):
    content = (ROOT / "tests/files/data_v1.store").read_bytes()
    (tmp_path / "a.store").write_bytes(content[:8] + b"\x02" + content[9:])
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        read(tmp_path / "a.store")


@pytest.mark.parametrize("option", [{"energy_unit": "Ry"}, {"gradients": True}, {"energy_key": "energy"}])
def test_the_options_of_its_source_cannot_be_applied_again(option):
    assert len(read(ROOT / "tests/files/data_v1.store", energy_unit="ev")) == 3
    with pytest.raises(InputError, match=f"Leave out the option {next(iter(option))}"):
        read(ROOT / "tests/files/data_v1.store", **option)


def test_a_copied_key_does_not_convert_the_labels_again(tmp_path):
    write_frames(tmp_path / "a.xyz", [dataclasses.replace(varied()[0], info={"energy_unit": "Hartree"})])
    assert read(tmp_path / "a.xyz")[0].energy == varied()[0].energy


@pytest.mark.parametrize("name", ["b.store", "b.xyz"])
def test_labels_that_were_not_chosen_survive_without_rivalry(xyz, tmp_path, name):
    source = xyz(("QM_energy=-1.0 FF_energy=-2.0 energy=-3.0", ""))
    write_frames(tmp_path / name, read(source, energy_key="QM_energy", energy_unit="Hartree"))
    [frame] = read(tmp_path / name)
    assert (frame.energy, frame.info) == (-units.Hartree, {"unused_FF_energy": -2, "unused_energy": -3})
