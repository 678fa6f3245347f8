"""Which of several keys is the label, and what the messages advise."""

import h5py
import numpy as np
import pytest
from ase import units
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.data.converting import convert
from forcefield.errors import InputError
from tests.support import read_labelled

CUBE = 'Lattice="2 0 0 0 2 0 0 0 2"'
FORCES = ("forces:R:3", "0 0 1.5", "0 0 -1.5")


def two_sets(name):
    return f"forces:R:3:{name}_forces:R:3", "0 0 1.5 0 0 1", "0 0 -1.5 0 0 -1"


@pytest.mark.parametrize(
    "other", ["nl_energy", "formation_energy", "corrected_total_energy", "energy_d3", "strain_energy"]
)
def test_the_plain_energy_wins_over_parts_and_derived_ones(xyz, caplog, other):
    frames = read(xyz((f"{other}=7.0 energy=-1.0", *FORCES), (f"{other}=7.0 energy=-2.0", "")))
    assert [each.energy for each in frames] == [-1, -2]
    assert (other in caplog.text) == (other == "strain_energy") and "--" not in caplog.text


def test_a_term_is_a_label_only_alone_and_with_its_own_forces(xyz, caplog):
    [frame] = read(xyz(("energy=-1.0 dispersion_energy=7.0", *two_sets("dispersion"))))
    assert (frame.energy, frame.forces[0, 2]) == (-1, 1.5)
    assert read(xyz(("vdw_energy=7.0", "vdw_forces:R:3", *FORCES[1:])))[0].energy == 7
    assert read_labelled(xyz(("nl_energy=7.0", *FORCES)))[0].energy is None
    assert "--energy-key" not in caplog.text


def test_a_derived_energy_serves_alone_but_fills_no_gap(xyz):
    alone = ("formation_energy=7.0", *FORCES)
    assert read(xyz(alone))[0].energy == 7
    assert read_labelled(xyz(("energy=-1.0", *FORCES), alone))[1].energy is None


@pytest.mark.parametrize(
    ("other", "columns", "advice"),
    [
        ("dft", two_sets("dft"), "dft_energy"),
        ("mace", two_sets("mace"), "KEY"),
        ("ref", FORCES, "KEY"),
        ("corrected", two_sets("corrected"), "KEY"),
    ],
)
def test_only_a_whole_set_of_references_is_advised(xyz, other, columns, advice):
    with pytest.raises(InputError, match=f"'{other}_energy', 'energy'.*--energy-key {advice} "):
        read(xyz((f"{other}_energy=7.0 energy=-1.0", *columns)))


@pytest.mark.parametrize("name", ["", "dft_"])
def test_with_smearing_the_free_energy_is_the_label(xyz, tmp_path, caplog, name):
    smeared = (f"{CUBE} {name}energy=-1.0 {name}free_energy=-1.1", *FORCES)
    path = xyz((f"{name}energy=-3.0", ""), smeared)
    assert [each.energy for each in read(path)] == [-3, -1.1] and "WARNING" not in caplog.text
    assert read(path, energy_key=f"{name}energy")[1].energy == -1
    assert read(read(path)[1].to_atoms())[0].energy == -1.1
    convert(path, tmp_path / "b.xyz")
    assert read(tmp_path / "b.xyz")[1].energy == -1.1


@pytest.mark.parametrize(
    ("comment", "is_named"),
    [
        (f"{CUBE} free_energy=-1.0004", False),
        (f"{CUBE} free_energy=-9.0", True),
        (f"{CUBE} free_energy=-0.9", True),
        ("free_energy=-1.1", True),
    ],
    ids=["the same", "another zero", "dispersion added later", "a molecule's Gibbs energy"],
)
def test_another_free_energy_is_no_label(xyz, caplog, comment, is_named):
    assert read(xyz((f"energy=-1.0 {comment}", *FORCES)))[0].energy == -1
    assert ("--energy-key free_energy" in caplog.text) == is_named


def test_the_two_energies_are_not_mixed(xyz):
    with pytest.raises(InputError, match=r"frame 1.*'free_energy'.*--energy-key KEY"):
        read(xyz(*((f"{CUBE} energy=-1.0 free_energy={each}", *FORCES) for each in (-1.5, -1.7))))


def test_advice_on_a_gradient_has_its_sign_and_none_is_given_on_units(xyz):
    with pytest.raises(InputError, match=r"--forces-key G .* and --gradients"):
        read_labelled(xyz(("energy=-1.0", "G:R:3", *FORCES[1:])))
    with pytest.raises(InputError, match=r"'MPa'\. The choices are"):
        read(xyz(("", "")), stress_unit="MPa")


def test_a_virial_stress_must_be_named(xyz):
    path = xyz((f'{CUBE} virial_stress="1 2 3 4 5 6"', ""))
    with pytest.raises(InputError, match="a stress or a virial"):
        read(path)
    assert read(path, stress_key="virial_stress")[0].stress[1, 1] == 2


@pytest.mark.parametrize(
    ("comment", "options", "size"),
    [
        ("ecutwfc=80 Ry energy=2", {}, 1),
        ("energy=2 smearing = 0.01 (Ha)", {}, 1),
        ("ecutwfc=80 Ry energy=2 Ry", {}, units.Ry),
        ("cutoff=500 eV energy=2 in Hartree", {}, units.Hartree),
        ("Hartree energy=2", {}, units.Hartree),
        ("E=2 Ha", {"energy_key": "E"}, units.Hartree),
    ],
)
def test_a_unit_belongs_to_the_value_before_it(xyz, comment, options, size):
    [frame] = read(xyz((comment, *FORCES)), **options)
    assert_allclose([frame.energy, frame.forces[0, 2]], [2 * size, 1.5 * size])


@pytest.mark.parametrize(
    ("comment", "state"),
    [
        ("total_spin=4", (0, 4)),
        ("net_charge=1 spin_multiplicity=3", (1, 3)),
        ('charge_spin="-1 1"', (-1, 1)),
        ("total_spin=0.5 mult=2", (0, 2)),
        ("charge=0 spin=0", (0, None)),
    ],
)
def test_other_programs_names_for_the_state_survive_converting(xyz, tmp_path, comment, state):
    for name in ("b.xyz", "b.store"):
        convert(xyz((comment, "")), tmp_path / name)
        [frame] = read(tmp_path / name)
        assert (frame.charge, frame.spin) == state


def test_a_spin_that_counts_from_zero_is_refused(xyz):
    assert read(xyz((f"{CUBE} spin=0", ""), ("spin=2", "")))[1].spin == 2
    with pytest.raises(InputError, match=r"frame 1.*no spin multiplicity"):
        read(xyz(("spin=0", ""), ("spin=1", "")))


def test_labels_under_several_conditions_are_refused(xyz, caplog):
    with pytest.raises(InputError, match=r"frame 1: 'fparam' differs"):
        read(xyz(("energy=-1.0 fparam=300", ""), ("energy=-1.0 fparam=8000", "")))
    with pytest.raises(InputError, match=r"frame 1: 'aparam' differs"):
        read(xyz(*(("energy=-1.0", "aparam:R:1", each, each) for each in "12")))
    assert len(read(xyz(("fparam=300", ""), ("fparam=8000", "")))) == 2
    assert len(read(xyz(*[('energy=-1.0 external_field="0 0 0"', "")] * 2))) == 2 and not caplog.text
    assert len(read(xyz(*[("energy=-1.0 fparam=300", "")] * 2))) == 2
    assert "no model takes 'fparam'" in caplog.text


@pytest.mark.parametrize("name", ["REF", "dft"])
def test_the_dipole_and_charges_of_the_energys_set_are_labels(xyz, name):
    comment = f'{name}_energy=-1.0 {name}_dipole="0 0 1" Debye dipole="0 0 9"'
    [frame] = read(xyz((comment, f"{name}_charges:R:1:mulliken_charges:R:1", "-0.5 0", "0.5 0")))
    assert_allclose([frame.label("dipole")[2], frame.label("charges")[0]], [units.Debye, -0.5])


@pytest.mark.parametrize("atoms", [1, 2, 3])
def test_entries_of_a_frame_stay_so_whatever_the_number_of_atoms(tmp_path, atoms):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(coord=np.eye(3)[None, :atoms], numbers=[8] * atoms, REF_energy=[-1.0])
        file.update(REF_dipole=[[0, 0, 1.0]], REF_charges=np.ones((1, atoms)), charge_spin=[[2, 3]])
        file["charges_weight"], file["REF_dipole"].attrs["units"] = [0.5], "Debye"
    [frame] = read(tmp_path / "a.h5")
    assert_allclose(frame.label("dipole"), [0, 0, units.Debye])
    assert (frame.charge, frame.spin, frame.weight_of("charges")) == (2, 3, 0.5)
    assert frame.label("charges").tolist() == [1] * atoms
