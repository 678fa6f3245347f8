import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.errors import InputError

CUBE = 'Lattice="2 0 0 0 2 0 0 0 2"'
FORCES = ("0 0 1.5", "0 0 -1.5")
MATRIX = np.array([[1.0, 6, 5], [6, 2, 4], [5, 4, 3]])


def quoted(numbers):
    return '"' + " ".join(map(str, np.ravel(numbers))) + '"'


@pytest.mark.parametrize(
    ("energy", "forces"),
    [
        ("REF_energy", "REF_forces"),
        ("dft_energy", "dft_force"),
        ("energy_xtb", "forces_xtb"),
        ("Energy", "force"),
        ("TotEnergy", "FORCES"),
    ],
)
def test_a_sole_candidate_is_used_and_named_once(xyz, caplog, energy, forces):
    caplog.set_level(logging.INFO)
    frames = read(xyz(*[(f"{energy}=-2.5", f"{forces}:R:3", *FORCES)] * 2))
    assert (frames[1].energy, frames[1].forces[0, 2]) == (-2.5, 1.5)
    assert frames[1].info == frames[1].arrays == {}
    assert caplog.text.count(f"'{energy}'") == caplog.text.count(f"'{forces}'") == 1


def test_two_label_sets_are_refused_until_one_is_named(xyz):
    path = xyz(("QM_energy=-1.0 FF_energy=-2.0", ""))
    with pytest.raises(InputError, match=r"'QM_energy', 'FF_energy'.*--energy-key QM_energy"):
        read(path)
    [frame] = read(path, energy_key="FF_energy")
    assert (frame.energy, frame.info) == (-2, {"QM_energy": -1})


def test_label_sets_in_different_frames_are_not_mixed(xyz):
    path = xyz(("QM_energy=-1.0", ""), ("FF_energy=-2.0", ""))
    with pytest.raises(InputError, match=r"frame 1.*'QM_energy', 'FF_energy'"):
        read(path)
    assert [frame.energy for frame in read(path, energy_key="FF_energy")] == [None, -2]
    assert [frame.energy for frame in read(xyz(("energy=-1.0", ""), ("Energy=-2.0", "")))] == [-1, -2]


def test_keys_that_only_tell_of_a_label_are_no_rivals(xyz):
    comment = "free_energy=-3.0 energy=-1.0 kinetic_energy=0.2 energy_per_atom=-0.5 energy_method=pbe"
    [frame] = read(xyz((comment, "forces_std:R:3", *FORCES)))
    assert (frame.energy, frame.forces) == (-1, None)


def test_an_absent_named_key_is_refused_with_the_keys_found(xyz):
    with pytest.raises(InputError, match=r"'forcse'.*Keys found: energy, forces"):
        read(xyz(("energy=-1.0", "forces:R:3", *FORCES)), forces_key="forcse")


def test_labels_may_be_missing_in_some_frames(xyz):
    full = ("energy=-1.0", "forces:R:3", *FORCES)
    frames = read(xyz(("energy=-1.0", ""), full, ("", "forces:R:3", *FORCES), full))
    assert [frame.forces is None for frame in frames] == [True, False, False, False]
    assert [frame.energy for frame in frames] == [-1, -1, None, -1]


def test_fixed_atoms_keep_their_forces(xyz):
    [frame] = read(xyz(("", "move_mask:L:1:forces:R:3", "F 0 0 1.5", "T 0 0 -1.5")))
    assert frame.forces[:, 2].tolist() == frame.to_atoms().get_forces()[:, 2].tolist() == [1.5, -1.5]


def test_units_and_gradients(xyz):
    path = xyz((f"{CUBE} energy=-1.0 stress={quoted(MATRIX)}", "forces:R:3", *FORCES))
    [frame] = read(path, energy_unit="Hartree", length_unit="Bohr", gradients=True)
    assert_allclose(frame.energy, -27.211386, rtol=1e-7)
    assert_allclose([frame.positions[1, 2], frame.cell[0, 0] / 2], 0.52917721, rtol=1e-7)
    assert_allclose(frame.forces[0, 2], -1.5 * 51.422067, rtol=1e-7)
    assert_allclose(frame.stress, MATRIX * 183.63154, rtol=1e-7)


@pytest.mark.parametrize(
    ("entry", "options"),
    [
        (f"stress={quoted(MATRIX)}", {}),
        ('stress="1 2 3 4 5 6"', {}),
        ("stress=[[1, 6, 5], [6, 2, 4], [5, 4, 3]]", {}),
        ('dft_stress="_JSON [[1, 6, 5], [6, 2, 4], [5, 4, 3]]"', {}),
        (f"stress={quoted(-1602.1766 * MATRIX)}", {"stress_unit": "kbar", "pressure": True}),
        (f"stress={quoted(160.21766 * MATRIX)}", {"stress_unit": "GPa"}),
        (f"virial={quoted(-8 * MATRIX)}", {}),
        ('Virial="-8 -16 -24 -32 -40 -48"', {}),
        (f"virial={quoted(-8 * MATRIX)} stress={quoted(MATRIX)}", {}),
        (f"w={quoted(-8 * MATRIX)} stress={quoted(7 * MATRIX)}", {"virial_key": "w"}),
    ],
)
def test_every_form_of_one_stress_gives_the_same_label(xyz, entry, options):
    [frame] = read(xyz((f"{CUBE} {entry}", "")), **options)
    assert_allclose(frame.stress, MATRIX, rtol=1e-7)


def test_a_virial_in_a_left_handed_cell_keeps_its_sign(xyz):
    [frame] = read(xyz((f'Lattice="0 2 0 2 0 0 0 0 2" virial={quoted(-8 * MATRIX)}', "")))
    assert_allclose(frame.stress, MATRIX)


def test_a_lopsided_stress_is_made_symmetric_with_a_warning(xyz, caplog):
    [frame] = read(xyz((f'{CUBE} stress="1 2 0 0 1 0 0 0 1"', "")))
    assert frame.stress[0, 1] == frame.stress[1, 0] == 1
    assert "not symmetric" in caplog.text


def test_the_stress_of_a_molecule_is_no_label(xyz, caplog):
    frames = read(xyz(*[(f'{CUBE} pbc="F F F" stress="1 2 3 4 5 6"', "")] * 3))
    assert [frame.stress for frame in frames] == [None] * 3
    assert caplog.text.count("not periodic") == 1


def test_an_option_with_nothing_to_act_on_is_reported(xyz, caplog):
    read(xyz((f"{CUBE} virial={quoted(MATRIX)}", "")), pressure=True)
    assert "--pressure has no effect" in caplog.text


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        ("", (1, 0, None, None)),
        ("weight=0 charge=1 spin=2 config_type=007", (0, 1, 2, "007")),
        ("Weight=2.5 total_charge=-1 unpaired_electrons=2 Config_type=bulk", (2.5, -1, 3, "bulk")),
        ("config_weight=3 multiplicity=1 mult=1.0", (3, 0, 1, None)),
    ],
)
def test_weight_charge_spin_and_config_type(xyz, comment, expected):
    [frame] = read(xyz((comment, "")))
    assert (frame.weight, frame.charge, frame.spin, frame.config_type) == expected


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (("", "forces:R:3", "0 0 1", "0 nan 0"), "atom 1: the force 'forces' is not finite"),
        (("", "forces:R:2", "0 1", "0 1"), "'forces' must be three numbers"),
        (("energy=inf", ""), "'energy' is not finite"),
        (("energy=None", ""), "'energy' must be one number"),
        (("energy=T", ""), "'energy' must be one number"),
        (("energy= weight=1", ""), "'energy' must be one number"),
        (("dft_energy=-1,5", ""), "Write decimals with a point"),
        ((f'{CUBE} stress="1 2 3"', ""), "'stress' must be 6 or 9 numbers"),
        ((f'{CUBE} stress="1 2 3 4 5 nan"', ""), "'stress' is not finite"),
        (
            (f'{CUBE} stress="1 2 3 4 5 6" virial="1 2 3 4 5 6"', ""),
            "--stress-key stress.*--virial-key virial",
        ),
        (("weight=-1", ""), "cannot be negative"),
        (("mult=0", ""), "no spin multiplicity"),
        (("total_spin=0.5", ""), "no spin multiplicity"),
        (("charge=1 total_charge=0", ""), "disagree about the charge"),
        (('pbc="T T T"', ""), "pbc is true but it has no cell"),
        (('Lattice="2 0 0 4 0 0 0 0 2"', ""), "zero or dependent"),
    ],
)
def test_bad_values_are_refused_with_their_place(xyz, frame, message):
    with pytest.raises(InputError, match=f"data.xyz, frame 1.*{message}"):
        read(xyz(("", ""), frame))
