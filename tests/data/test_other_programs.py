"""Every entry of ../shared/formats/more/expected.json, as the README beside it defines them."""

import json
import re

import numpy as np
import pytest
from ase.geometry import cell_to_cellpar
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.data.checking import check
from forcefield.data.converting import convert
from forcefield.errors import InputError
from tests.support import ROOT

FOLDER = ROOT.parent / "shared/formats/more"
EXPECTED = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.is_dir() else {}
# The entries that start with "or_" or "if_" allow a message in place of the values, and none is needed.
REMARKS = {
    "kind",
    "source",
    "options",
    "right",
    "at_494f37b",
    "inputs",
    "or_refused",
    "or_warned",
    "if_asked",
}


def has_dipole_and_charges(frame):
    return all(frame.label(label, strict=True) is not None for label in ("dipole", "charges"))


def values_of(frames):
    first, bond = frames[0], frames[0].positions[1] - frames[0].positions[0]
    values = {
        "frames": len(frames),
        "first_energy": first.energy,
        "last_energy": frames[-1].energy,
        "charges": [each.charge for each in frames],
        "spins": [each.spin or (1 if each.pbc.any() else each.lowest_spin) for each in frames],
        "first_position": first.positions[0],
        "first_cell": cell_to_cellpar(first.cell),
        "first_dipole": first.label("dipole"),
        "trains_on_dipole_and_charges": all(map(has_dipole_and_charges, frames)),
    }
    if first.forces is not None:
        values["first_force"] = first.forces[0, 0]
        values["first_force_toward_second_atom"] = first.forces[0] @ bond / np.linalg.norm(bond)
    if first.stress is not None:
        values["first_stress"] = first.to_atoms().get_stress()
        values["first_stress_diagonal"] = np.diag(first.stress)
    return values


def listing():
    return {path: path.stat().st_mtime_ns for path in FOLDER.rglob("*")}


@pytest.mark.parametrize("name", [name for name, each in EXPECTED.items() if "check" not in each] or [None])
def test_converting_gives_what_is_expected(shared, tmp_path, caplog, name):
    expected, before = EXPECTED[name], listing()
    paths = [FOLDER / name / each for each in expected.get("inputs", [[""]])[0]]
    if name.endswith("lmdb"):
        pytest.importorskip("ase_db_backends")
    assert expected["options"] in ([], ["--drop"])
    if "refused" in expected:
        with pytest.raises(InputError) as refusal:
            convert(paths, tmp_path / "out.xyz")
        assert re.search(expected["refused"], str(refusal.value).replace(name, ""))
        return
    convert(paths, tmp_path / "out.xyz", drop=bool(expected["options"]))
    assert listing() == before
    assert re.search(expected.get("warned", ""), " ".join(caplog.messages).replace(name, ""))
    found = values_of(read(tmp_path / "out.xyz"))
    tolerance = 3e-5 if name.endswith((".castep", ".log")) else 2e-6  # those print fewer decimals
    for key in expected.keys() - REMARKS - {"warned"}:
        value = found.get(key.removesuffix("_if_kept"))
        if expected[key] is None or value is None:
            assert value is None and (expected[key] is None or key.endswith("_if_kept")), key
        else:
            assert_allclose(value, expected[key], rtol=0, atol=tolerance, err_msg=key)


@pytest.mark.parametrize("name", [name for name, each in EXPECTED.items() if "check" in each] or [None])
def test_checking_gives_what_is_expected(shared, name):
    expected, verdict = EXPECTED[name]["check"], check(FOLDER / name)
    if "finds" in expected:
        assert expected["finds"] in [each.kind for each in verdict.findings]
    else:
        assert len(verdict.errors) == expected["errors"]
