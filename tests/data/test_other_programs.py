"""The files of ../shared/formats/more that are about keys, units, states and the public sets."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.data.converting import convert
from forcefield.errors import InputError

NAMES = [
    *("key_total_spin.xyz", "key_spin_multiplicity.xyz", "key_charge_spin.xyz", "key_forces_unit.xyz"),
    *("column_initial_magmoms.xyz", "column_initial_charges.xyz", "crystal_with_starting_moments.xyz"),
    *("value_with_unit.xyz", "value_with_unit_quoted.xyz", "energy_with_unit.xyz", "fairchem_spin_zero.xyz"),
    *("energy_beside_nl_energy.xyz", "energy_beside_derived_energies.xyz", "two_label_sets.xyz"),
    *("dipole_of_three_atoms.h5", "ref_dipole_and_charges.xyz", "deepmd_fparam", "ase_copy_of_vasp.xyz"),
    *("spice.hdf5", "mlearn_style.json", "mptrj_style.json", "crystals.aselmdb"),
]
WARNED = ("deepmd_fparam", "ase_copy_of_vasp.xyz")


@pytest.mark.parametrize("name", NAMES)
def test_each_gives_what_is_expected(shared, tmp_path, caplog, name):
    folder, output = shared / "formats/more", tmp_path / "out.xyz"
    expected = json.loads((folder / "expected.json").read_text())[name]
    if name.endswith("lmdb"):
        pytest.importorskip("ase_db_backends")
    if "refused" in expected and name not in WARNED:
        with pytest.raises(InputError, match=expected["refused"]):
            convert(folder / name, output)
        return
    convert(folder / name, output)
    if name in WARNED:
        assert re.search(expected["or_warned"], caplog.text.replace(name, ""))
        return
    frames = read(output)
    first = frames[0]
    found = {
        "frames": len(frames),
        "first_energy": first.energy,
        "last_energy": frames[-1].energy,
        "first_force": first.forces[0, 0],
        "first_position": first.positions[0],
        "first_dipole": first.label("dipole"),
        "charges": [each.charge for each in frames],
        "spins": [each.spin or (1 if each.pbc.any() else each.lowest_spin) for each in frames],
        "trains_on_dipole_and_charges": all(
            each.label(label, strict=True) is not None for each in frames for label in ("dipole", "charges")
        ),
    }
    if first.stress is not None:
        found["first_stress"] = first.to_atoms().get_stress()
        found["first_stress_diagonal_if_kept"] = np.diag(first.stress)
    words = {"kind", "source", "options", "right", "at_494f37b", "or_refused", "or_warned", "if_asked"}
    for key in expected.keys() - words:
        if key in found or not key.endswith("_if_kept"):
            assert_allclose(found[key], expected[key], rtol=1e-8, atol=2e-6, err_msg=key)
