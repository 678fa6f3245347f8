import sys

import h5py
import numpy as np
import pytest
from ase import units

from forcefield.data import read
from forcefield.errors import InputError
from tests.support import read_labelled


@pytest.fixture
def write(tmp_path):
    def write(**entries):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            for key, value in ({"species": [8, 1], "coordinates": np.ones((3, 2, 3))} | entries).items():
                file[f"OH/{key}"] = value
        return tmp_path / "a.h5"

    return write


def test_levels_of_theory_are_named_and_may_have_gaps(write):
    path = write(
        **{
            "hf.energy": [-1.0, -2.0, -3.0],
            "hf.forces": np.ones((3, 2, 3)),
            "cc.energy": [np.nan, -5.0, np.nan],
        }
    )
    with pytest.raises(InputError, match="several keys"):
        read(path)
    frames = read_labelled(path, energy_key="cc.energy")
    assert [(each.energy, each.forces) for each in frames] == [
        (None, None),
        (-5 * units.Hartree, None),
        (None, None),
    ]


def test_one_cell_may_serve_a_whole_group(write):
    frame = read(write(cell=np.diag([3.0, 4, 5]), pbc=[True, True, False]))[2]
    assert (frame.cell.trace(), frame.pbc.tolist()) == (12, [True, True, False])


def test_a_plain_nan_is_no_gap(write):
    with pytest.raises(InputError, match=r"frame 1 \(in /OH\): 'energies' is not finite"):
        read(write(energies=[-1.0, np.nan, -3.0]))


def test_charge_spin_and_a_stated_unit(write):
    path = write(energies=[-1.0, -2.0, -3.0], charge=[0, -1, 0], mult=[2.0, 1.0, 2.0], species=["o", "H"])
    with h5py.File(path, "a") as file:
        file["OH/energies"].attrs["units"] = "eV"
    assert [(each.energy, each.charge, each.spin) for each in read(path)][:2] == [(-1, 0, 2), (-2, -1, 1)]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"energies": [1.0, 2.0]}, "there are 3 frames"),
        ({"species": [8, 1, 1]}, "element of each atom"),
        ({"coordinates": np.ones((2, 3))}, r"\[frames, atoms, 3\]"),
        ({"forces": h5py.ExternalLink("other.h5", "/forces")}, "another file"),
    ],
)
def test_groups_that_do_not_fit_are_refused(write, entries, message):
    with pytest.raises(InputError, match=f"a.h5, group /OH: .*{message}"):
        read(write(**entries))


def test_a_claimed_billion_atoms_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("coord", (1, 10**9, 3), "f4")
    with pytest.raises(InputError, match="the limit is"):
        read(tmp_path / "a.h5")


def test_the_missing_extra_is_named(write, monkeypatch):
    path = write()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match="pip install h5py"):
        read(path)
