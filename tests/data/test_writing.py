import io

import ase.io
import numpy as np
import pytest
from numpy.testing import assert_allclose

from forcefield.data import Frame, read
from forcefield.data.properties import Prediction
from forcefield.data.writing import write_predictions
from forcefield.errors import InputError

FORCES = np.array([[1 / 3, -2e-9, 1e6 / 7], [0.1, 0.2, -0.3]])
STRESS = np.array([[1.0, 6, 5], [6, 2, 4], [5, 4, 3]]) / 7


def result(energy, stress=None):
    return Prediction(energy=energy, energies=np.zeros(2), forces=FORCES, stress=stress)


def molecule(**fields):
    return Frame(np.array([8, 1]), np.pi * np.eye(2, 3), np.zeros((3, 3)), np.zeros(3, bool), **fields)


@pytest.mark.parametrize("name", ["out.xyz", "new/out.extxyz.gz", "out.xyz.xz", "out.xyz.bz2"])
def test_ase_reads_the_predictions_and_the_labels_survive(xyz, tmp_path, name):
    comment = 'Lattice="3 0 0 1 4 0 0 0 5" Energy=-1.0 free_energy=-1.1 virial="60 0 0 0 0 0" total_charge=1'
    columns = "force:R:3:move_mask:L:1:energies:R:1:molecule:I:1"
    [frame] = read(xyz((comment, columns, "0 0 1 F -0.4 7", "0 0 -1 T -0.6 8")), energy_unit="meV")
    write_predictions(tmp_path / name, [(frame, result(-2.5, STRESS)), (molecule(), result(-3.5))])
    crystal, gas = ase.io.read(tmp_path / name, ":")
    assert (crystal.get_potential_energy(), gas.get_potential_energy()) == (-2.5, -3.5)
    assert (crystal.calc.results.keys(), gas.calc.results.keys()) == (
        {"energy", "forces", "stress"},
        {"energy", "forces"},
    )
    assert_allclose(crystal.get_forces(), FORCES, rtol=0, atol=1e-10)
    assert_allclose(gas.positions, molecule().positions, rtol=0, atol=1e-10)
    assert_allclose(crystal.get_stress(voigt=False), STRESS)
    assert (crystal.cell[1].tolist(), crystal.pbc.all(), gas.pbc.any()) == ([1, 4, 0], True, False)
    assert (crystal.info["REF_energy"], crystal.info["total_charge"], gas.info) == (-1e-3, 1, {})
    assert_allclose(crystal.info["REF_stress"], [-1e-3] + [0] * 8)
    assert_allclose(crystal.arrays["REF_forces"], frame.forces)
    assert crystal.arrays["molecule"].tolist() == [7, 8]
    assert crystal.arrays["input_move_mask"].tolist() == [False, True]
    assert crystal.info["input_free_energy"] == -1.1


@pytest.mark.parametrize(
    "text",
    [
        "007",
        "1e5",
        "T",
        "1,5",
        "",
        " ",
        "a b",
        'x" energy="9',
        "a\nb",
        "C:\\new\\",
        "Å 'q' [1]",
        "_JSON 1",
        "a=b",
    ],
)
def test_text_stays_text(tmp_path, text):
    frame = molecule(config_type=text, info={"note": text, "odd key": text})
    write_predictions(tmp_path / "out.xyz", [(frame, result(-1.0))])
    expected = {"note": text, "odd key": text, "config_type": text}
    assert ase.io.read(tmp_path / "out.xyz").info == read(tmp_path / "out.xyz")[0].info == expected


def test_awkward_entries_survive(tmp_path):
    info = {"REF_energy": 1.0, "pbc": "no", "table": np.eye(2), "tree": {"a": [np.float32(1)]}, "done": True}
    arrays = {"c_pe[1]": np.array([1e-20, 2]), "residue": np.array(["a b", ""]), "born": np.ones((2, 3, 3))}
    write_predictions(tmp_path / "out.xyz", [(molecule(energy=2.0, info=info, arrays=arrays), result(3))])
    atoms = ase.io.read(tmp_path / "out.xyz")
    assert atoms.info.pop("table").tolist() == [[1, 0], [0, 1]]
    expected = {"REF_energy": 2, "input_REF_energy": 1, "input_pbc": "no", "tree": {"a": [1]}, "done": True}
    assert atoms.info == expected
    assert atoms.arrays["c_pe_1_"].tolist() == [1e-20, 2]
    assert (atoms.arrays["residue"].tolist(), atoms.arrays["born"].shape) == (["a_b", "_"], (2, 9))


def test_standard_output(capsys):
    write_predictions(None, [(molecule(), result(-1.5))])
    assert ase.io.read(io.StringIO(capsys.readouterr().out), format="extxyz").get_potential_energy() == -1.5


def test_another_suffix_is_refused_before_any_work(tmp_path):
    predictions = iter([(molecule(), result(-1.5))])
    with pytest.raises(InputError, match=r"End the name in \.xyz"):
        write_predictions(tmp_path / "out.traj", predictions)
    assert len(list(predictions)) == 1


def test_a_failure_midway_leaves_the_old_file(tmp_path):
    def predictions():
        yield molecule(), result(-1.5)
        raise InputError("frame 1")

    (tmp_path / "out.xyz").write_text("old")
    with pytest.raises(InputError, match="frame 1"):
        write_predictions(tmp_path / "out.xyz", predictions())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_result_without_an_energy_gets_no_energy_key(tmp_path):
    write_predictions(tmp_path / "out.xyz", [(molecule(energy=2.0), result(None))])
    atoms = ase.io.read(tmp_path / "out.xyz")
    assert (atoms.calc.results.keys(), atoms.info) == ({"forces"}, {"REF_energy": 2})
