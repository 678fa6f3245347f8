import dataclasses

import ase.io
import pytest
from ase import Atoms, units
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.data.writing import write_frames
from forcefield.errors import InputError
from tests.support import relabelled


@pytest.mark.parametrize("name", ["a.xyz", "a.traj"])
def test_stated_units_are_applied_once_in_any_format(tmp_path, name):
    info = {"energy_unit": "Ry", "Force_units": "Hartree/Bohr", "distance_unit": "nm", "formula_units": 2}
    ase.io.write(
        tmp_path / name, relabelled(Atoms("H", [[1, 0, 0]], info=info), energy=1.0, forces=[[1.0, 0, 0]])
    )
    [first] = read(tmp_path / name)
    write_frames(tmp_path / "b.xyz", [first, dataclasses.replace(first, info=info | {"units": "real"})])
    for frame in (first, *read(tmp_path / "b.xyz")):
        found = frame.energy, frame.forces[0, 0], frame.positions[0, 0], frame.info["formula_units"]
        assert_allclose(found, (units.Ry, units.Hartree / units.Bohr, 10, 2))


def test_a_label_may_have_a_unit_under_its_own_name(xyz):
    assert read(xyz(("dft_energy=2 dft_energy_unit=Ha", "")))[0].energy == 2 * units.Hartree


def test_a_bare_unit_other_than_ours_must_be_named(xyz):
    assert read(xyz(('energy=2 units="eV, Angstrom"', "")))[0].energy == 2
    with pytest.raises(InputError, match=r"'units' is 'real'.*--energy-unit"):
        read(xyz(("energy=2 units=real", "")))
    assert read(xyz(("energy=2 units=real", "")), energy_unit="meV")[0].energy == 0.002


def test_a_dipole_in_debye(xyz):
    assert_allclose(
        read(xyz(('dipole="0 0 1" dipole_unit=Debye', "")))[0].label("dipole"), [0, 0, 0.2081943], 1e-6
    )
