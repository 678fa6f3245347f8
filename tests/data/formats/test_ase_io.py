import pickle

import ase.io
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.errors import InputError

DUMP = """ITEM: TIMESTEP
0
ITEM: NUMBER OF ATOMS
2
ITEM: BOX BOUNDS pp pp pp
0 5
0 5
0 5
ITEM: ATOMS id type x y z fx fy fz
1 2 0 0 0 0 0 1.5
2 1 0 0 1 0 0 -1.5
"""


@pytest.mark.parametrize("name", ["a@1.traj", "a.db", "a.json", "mysql_run.traj"])
def test_fixed_atoms_keep_their_forces(tmp_path, monkeypatch, name):
    atoms = bulk("Cu", cubic=True)
    atoms.rattle(0.1, seed=0)
    atoms.calc = EMT()
    forces, stress = atoms.get_forces(), atoms.get_stress(voigt=False)
    atoms.set_constraint(FixAtoms([0]))
    ase.io.write(tmp_path / name, [atoms, atoms])
    monkeypatch.chdir(tmp_path)
    _, frame = read(name)
    assert frame.energy == atoms.get_potential_energy()
    assert_allclose(frame.forces, forces)
    assert_allclose(frame.stress, stress)
    assert frame.arrays["move_mask"].tolist() == [False, True, True, True]


def test_a_lammps_dump_needs_species_and_has_no_energy(tmp_path):
    path = tmp_path / "run.lammpstrj"
    path.write_text(DUMP)
    with pytest.raises(InputError, match="--species"):
        read(path)
    [frame] = read(path, species="H,O")
    assert (frame.numbers.tolist(), frame.energy) == ([8, 1], None)
    assert_allclose(frame.forces[:, 2], [1.5, -1.5], rtol=1e-6)


@pytest.mark.parametrize(("masses", "species"), [(False, "Cl,Na"), (True, None)])
def test_lammps_data(tmp_path, masses, species):
    path = tmp_path / "salt.data"
    ase.io.write(path, bulk("NaCl", "rocksalt", 5.6), format="lammps-data", masses=masses)
    assert read(path, species=species)[0].numbers.tolist() == [11, 17]


def test_units_that_ase_has_converted_are_not_converted_again(tmp_path):
    ase.io.write(tmp_path / "POSCAR", bulk("Cu"))
    assert read(tmp_path / "POSCAR")[0].numbers.tolist() == [29]
    with pytest.raises(InputError, match="--length-unit Bohr"):
        read(tmp_path / "POSCAR", length_unit="Bohr")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.traj", pickle.dumps(bulk("Cu")), "is a pickle"),
        ("a.traj", b"PickleTrajectory(dp0", "is a pickle"),
        ("a.gpw", b"- of UlmGPAW", "may hold pickles"),
        ("input.data", b"begin\natom 0 0 0 H 0 0 0 0 0\nenergy -0.5\nend\n", "no fixed units"),
        ("vasprun.xml", b"<modeling><calculation>", "cut off"),
    ],
    ids=["pickle", "old trajectory", "gpaw", "n2p2", "cut vasprun"],
)
def test_refused_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_vasp_gives_the_free_energy(shared, tmp_path):
    text = (shared / "formats/vasp_h2o/OUTCAR").read_text()
    (tmp_path / "OUTCAR").write_text(
        text.replace("TOTEN  =       -28.38622624", "TOTEN  =       -29.00000000")
    )
    assert read(tmp_path / "OUTCAR")[0].energy == -29
    assert read(tmp_path / "OUTCAR", energy_key="energy")[0].energy == -28.38622624


def test_an_outcar_cut_before_its_last_energy_is_refused(shared, tmp_path):
    text = (shared / "formats/vasp_h2o/OUTCAR").read_text()
    (tmp_path / "OUTCAR").write_text(text[: text.rindex("FREE ENERGIE")])
    with pytest.raises(InputError, match=r"line \d+: the file is cut off before the energy"):
        read(tmp_path / "OUTCAR")
