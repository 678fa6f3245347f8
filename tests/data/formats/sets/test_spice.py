import dataclasses

import h5py
import numpy as np
import pytest
from ase import units
from numpy.testing import assert_allclose

from forcefield.data import read
from tests.data.formats.sets.layouts import write_spice
from tests.data.writers import assert_same, waters


@pytest.mark.parametrize("options", [{}, {"forces_key": "dft_total_gradient", "gradients": True}])
def test_labels_are_converted(tmp_path, caplog, options):
    write_spice(tmp_path / "a.hdf5", waters())
    frames = read(tmp_path / "a.hdf5", **options)
    molecules = [dataclasses.replace(each, cell=np.zeros((3, 3)), pbc=~each.pbc) for each in waters()]
    assert_same(frames, molecules, stress=False)
    assert_allclose(frames[0].label("dipole"), [units.Bohr] * 3)
    assert [*frames[0].arrays] == ["charges"] and not caplog.text


@pytest.mark.parametrize(
    ("smiles", "charge"),
    [
        ("[Ca+2:1].[Cl-:2]", 1),
        ("[O-:1][N+:2](=[O:3])[O-:12]", -1),
        ("[Mg++]", 2),
        ("c1ccccc1-[C@@H:2]-c", 0),
        (None, -1),
    ],
)
def test_the_charge_is_that_of_the_smiles_or_the_atoms(tmp_path, smiles, charge):
    write_spice(tmp_path / "a.hdf5", waters(1), smiles)
    assert read(tmp_path / "a.hdf5")[0].charge == charge


@pytest.mark.parametrize(
    "spellings",
    [
        ("Eh", "Eh/a0", "e", "e a0"),
        ("hartree", "hartree/bohr", "elementary_charge", "elementary_charge*bohr"),
    ],
)
def test_the_units_are_read_as_each_release_spells_them(tmp_path, spellings):
    write_spice(tmp_path / "a.hdf5", waters())
    plain = read(tmp_path / "a.hdf5")
    with h5py.File(tmp_path / "a.hdf5", "a") as file:
        keys = ("dft_total_energy", "dft_total_gradient", "mbis_charges", "scf_dipole", "conformations")
        for key, spelling in zip(keys, [*spellings, spellings[1].partition("/")[2]], strict=True):
            file["water"][key].attrs["units"] = spelling
    frames = read(tmp_path / "a.hdf5")
    assert_same(frames, plain, stress=False)
    assert_allclose(frames[0].label("dipole"), plain[0].label("dipole"))
