import dataclasses

import ase.io
import pytest
from ase import Atoms, units
from numpy.testing import assert_allclose

import forcefield
from forcefield.data import read
from forcefield.data.writing import write_frames
from forcefield.errors import InputError
from tests.support import relabelled, sample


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


@pytest.mark.parametrize(
    "entries",
    [
        'units="eV, Angstrom, Debye"',
        'units="energy:eV forces:eV/A"',
        "units=eV/Ang^3",
        "unit=monomer",
        'units="eV, GPa"',
        'units="forces in Hartree/Bohr" forces_unit=Hartree/Bohr',
        'units="eV, Bohr" length_unit=Bohr',
    ],
)
def test_a_bare_unit_that_changes_nothing_is_harmless(xyz, entries):
    assert read(xyz((f"energy=2 {entries}", "")))[0].energy == 2


@pytest.mark.parametrize(
    "entries",
    [
        'energy_unit=eV units="forces in Hartree/Bohr"',
        'units="Hartree, Hartree/Bohr" forces_unit=Hartree/Bohr',
        "units=a.u.",
        "units=kcal_per_mol",
        'units="eV, GPa" stress="1 0 0 0 1 0 0 0 1"',
    ],
)
def test_a_foreign_unit_that_nothing_applies_is_refused(xyz, entries):
    with pytest.raises(InputError, match="does not settle every unit"):
        read(xyz((f"energy=2 {entries}", "")))


def test_the_unit_of_an_absent_label_does_not_apply_to_a_prediction(molecule_model):
    atoms = sample("ethanol_test").copy()
    atoms.info["forces_unit"] = "Hartree/Bohr"
    [predicted] = forcefield.predict(molecule_model, atoms)
    assert_allclose(read(predicted)[0].forces, predicted.get_forces())


@pytest.mark.parametrize(
    "words",
    ["forces in Hartree/Bohr", 'comment="PBE, gradients are in a.u."', 'comment="forces in kcal/mol/A"'],
)
def test_a_unit_in_a_comment_must_be_confirmed(tmp_path, words):
    path, copy = tmp_path / "a.xyz", tmp_path / "b.xyz"
    path.write_text(f"1\nProperties=species:S:1:pos:R:3:forces:R:3 energy=2 {words}\nH 0 0 0 1 0 0\n")
    for options in ({}, {"energy_unit": "eV"}):
        with pytest.raises(InputError, match=r"comment says.*--forces-unit"):
            read(path, **options)
    write_frames(copy, read(path, forces_unit="Hartree/Bohr"))
    assert_allclose(read(copy)[0].forces[0, 0], units.Hartree / units.Bohr)


@pytest.mark.parametrize(
    "text", ["energy in eV", "energy in Au55", "energy in real space", "stress in GPa", "forces in eV/Ang"]
)
def test_other_comments_are_harmless(xyz, text):
    assert read(xyz((f'energy=2 comment="{text}"', "")))[0].energy == 2
