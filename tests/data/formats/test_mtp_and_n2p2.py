from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from forcefield.data import read
from forcefield.errors import InputError
from tests.data.audit.test_whole_files import rattled
from tests.data.writers import ATOMIC, assert_same, waters, write_mtp, write_n2p2, write_old_mtp


def test_n2p2_asks_for_both_units(tmp_path):
    write_n2p2(tmp_path / "train.txt", waters())
    with pytest.raises(InputError, match=r"no fixed units.*--energy-unit Hartree.*--length-unit Bohr"):
        read(tmp_path / "train.txt", energy_unit="Hartree")


def test_an_n2p2_molecule_keeps_its_charges(tmp_path):
    (tmp_path / "input.data").write_text(
        "# ion\nbegin set=test\natom 0 0 0 Na 0.9 0 0 0 0\ncharge 1.0\nend\n"
    )
    [frame] = read(tmp_path / "input.data", **ATOMIC)
    assert (frame.charge, frame.arrays["charges"].tolist(), frame.energy) == (1, [0.9], None)
    assert not frame.pbc.any()


def test_runner_2_lists_its_columns(tmp_path):
    (tmp_path / "input.data").write_text(
        "begin position(3) element forces(3) volume\natom 0 0 0 H 1 2 3 4\nend\n"
    )
    [frame] = read(tmp_path / "input.data", energy_unit="eV", length_unit="Angstrom")
    assert (frame.forces.tolist(), frame.arrays["volume"].tolist()) == ([[1, 2, 3]], [4])


def test_the_sign_of_the_old_stress_is_asked_for_if_the_frames_do_not_show_it(tmp_path):
    write_old_mtp(tmp_path / "a.cfg", waters())
    with pytest.raises(InputError, match=r"either sign.*--flip-virial.*--virial-key virial"):
        read(tmp_path / "a.cfg", species="O,H")
    for sign, answer in ((-1, {"flip_virial": True}), (1, {"virial_key": "virial"})):
        frame = read(tmp_path / "a.cfg", species="O,H", **answer)[0]
        np.testing.assert_allclose(frame.stress, sign * waters()[0].stress)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("spread", [0.0, 0.25], ids=["by paths", "by the pair fit"])
def test_the_sign_of_the_old_stress_is_settled_by_the_other_labels(tmp_path, spread, sign):
    frames = rattled(bulk("Cu", cubic=True) * (2, 2, 1), EMT, spread, (0.98, 1.0))
    write_old_mtp(tmp_path / "a.cfg", [replace(each, stress=sign * each.stress) for each in frames])
    assert_same(read(tmp_path / "a.cfg", species="Cu"), frames)


@pytest.mark.parametrize(
    ("cell", "axes", "position", "pbc"),
    [
        ("2 0 0\n1 2 0\n0 0 4", "direct", [1.5, 1, 1], [1, 1, 1]),
        ("2 0 0\n1 2 0", "cartes", [0.5, 0.5, 0.25], [1, 1, 0]),
    ],
)
def test_fractions_and_slabs(tmp_path, cell, axes, position, pbc):
    atoms = f"AtomData: type {axes}_x {axes}_y {axes}_z\n1 0.5 0.5 0.25"
    (tmp_path / "a.cfg").write_text(
        f"BEGIN_CFG\nSize 1\nSupercell\n{cell}\n{atoms}\nFeature energy 3\nEND_CFG"
    )
    [frame] = read(tmp_path / "a.cfg", species="O,H")
    assert (frame.numbers.tolist(), frame.positions.tolist(), frame.pbc.tolist()) == ([1], [position], pbc)
    assert frame.energy is None


def test_a_type_beyond_the_species_is_refused(tmp_path):
    write_mtp(tmp_path / "a.cfg", waters())
    with pytest.raises(InputError, match=r"frame 0, atom 1: its type is 1, .*types 0 to 0"):
        read(tmp_path / "a.cfg", species="O")
