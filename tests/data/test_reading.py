import gzip
import io
import json

import ase.io
import numpy as np
import pytest
from ase import units
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_frames
from forcefield.data.settings import Source
from forcefield.errors import InputError
from forcefield.storage.compression import open_file
from tests.support import read_labelled

FORCES = ("0 0 1.5", "0 0 -1.5")
KCAL_PER_MOL = 0.04336410390059322


@pytest.mark.parametrize("key", ["forcse", "froces", "REF_forcs", "frc", "gradient"])
def test_a_misspelt_force_key_is_refused_for_training_only(xyz, key):
    path = xyz(("energy=-1.0 step=3", f"{key}:R:3", *FORCES))
    assert read(path)[0].forces is None
    with pytest.raises(InputError, match=f"step, {key}.*--forces-key {key}"):
        read_labelled(path)
    assert read_labelled(path, forces_key=key)[0].forces[0, 2] == 1.5


@pytest.mark.parametrize(
    ("comment", "option"),
    [
        ("enrgy=-1.0", "--energy-key enrgy"),
        ('Lattice="2 0 0 0 2 0 0 0 2" stres="1 2 3 4 5 6"', "--stress-key"),
    ],
)
def test_other_misspelt_labels_are_refused(xyz, comment, option):
    with pytest.raises(InputError, match=option):
        read_labelled(xyz((comment, "forces:R:3", *FORCES)))


def test_velocities_are_not_taken_for_forces(xyz, caplog):
    [frame] = read_labelled(xyz(("energy=-1.0", "velocities:R:3", *FORCES)))
    assert frame.forces is None
    assert "has no forces. Keys not read as labels: velocities" in caplog.text


def test_a_file_without_labels_is_refused_for_training(xyz):
    with pytest.raises(InputError, match=r"no energy, forces or stress.*U0.*--energy-key"):
        read_labelled(xyz(("U0=-1.0", "")))


def test_a_label_that_only_some_frames_lack_is_reported(xyz, caplog):
    read_labelled(xyz(("energy=-1.0", ""), ("", ""), ("", "")))
    assert "frame 1 is the first of 2 frame(s) with no energy" in caplog.text


def test_frames_stream(xyz):
    frames = iter_frames(Source(xyz(("energy=-1.0", ""), ("energy=nan", "")), ReadOptions()))
    assert next(frames).origin.endswith("data.xyz, frame 0")
    with pytest.raises(InputError, match="frame 1"):
        next(frames)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xyz", None, "no such file"),
        ("a.xyz", b"\n", "holds no frames"),
        ("a.traj", b"", "is empty"),
        ("a.xyz.gz", gzip.compress(b"1\n\nH 0 0 0\n" * 99)[:-9], "cannot be read"),
        ("a.xyz.xz", b"1\n\nH 0 0 0\n" * 9, "cannot be read"),
        ("a.docx", b"words", "in no format"),
        ("a.npz", b"words", "not a readable npz"),
        ("POSCAR", b"words", "ASE cannot read this as vasp"),
    ],
)
def test_unreadable_files(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / name)


OPTIONS = {
    "n2p2_water_bohr/input.data": {"energy_unit": "Hartree", "length_unit": "Bohr"},
    "mtp_old_Mo.cfgs": {"species": "Mo"},
    "schnetpack_ethanol.db": {"energy_unit": "kcal/mol"},
    "deepmd_raw_h2o": {"species": "O,H"},
}


def test_files_from_other_programs(shared):
    files = json.loads((shared / "formats/expected.json").read_text())
    assert len(files) >= 16
    for name, expected in files.items():
        assert_as_expected(read_labelled(shared / "formats" / name, **OPTIONS.get(name, {})), expected)


def test_deepmd_and_vasp_agree_on_one_calculation(shared):
    converted = read(shared / "formats/deepmd_raw_h2o", species="O,H")
    for frame, original in zip(converted, read(shared / "formats/vasp_h2o/OUTCAR"), strict=True):
        assert frame.numbers.tolist() == original.numbers.tolist()
        assert_allclose(frame.cell, original.cell, atol=1e-6)
        assert_allclose(frame.stress, original.stress, atol=1e-7)


def assert_as_expected(frames, expected):
    first, names = frames[0], expected["units"]
    unit = {"kcal/mol": KCAL_PER_MOL, "Hartree": units.Hartree, "eV": 1}[names.partition(",")[0]]
    length = units.Bohr if "Bohr" in names else 1
    assert (len(frames), len(first.numbers)) == (expected["frames"], expected["first_natoms"])
    assert_allclose(first.energy, expected["first_energy"] * unit, rtol=1e-10)
    assert_allclose(first.forces[0], np.multiply(expected["first_force_row"], unit / length), rtol=1e-10)
    for key, value in expected.items():
        if key.lower().endswith("virial"):
            assert_allclose(-first.stress.ravel() * first.to_atoms().get_volume(), value)
        elif key.endswith("stress"):
            assert_allclose(first.to_atoms().get_stress(voigt=len(value) == 6).ravel(), value)


@pytest.mark.parametrize(
    ("name", "count", "isolated"),
    [
        ("acac/isolated_atoms.xyz", 3, 3),
        ("acac/train_300K.xyz", 500, 0),
        ("ag3/ag3.xyz.xz", 2200, 0),
        ("mlearn/Si_train.xyz.xz", 214, 0),
        ("mlearn/Li_test.xyz.xz", 29, 0),
        ("pbte/train.xyz.xz", 125, 0),
        ("solvent/train_200.xyz.xz", 203, 3),
    ],
)
def test_published_sets_agree_with_ase(shared, name, count, isolated):
    frames = read_labelled(shared / "data" / name)
    assert (len(frames), sum(frame.is_isolated_atom for frame in frames)) == (count, isolated)
    with open_file(shared / "data" / name, "rt") as stream:  # ASE seeks, which is slow in an xz file
        frame, atoms = frames[-1], ase.io.read(io.StringIO(stream.read()), -1, format="extxyz")
    stored = atoms.info | atoms.arrays | getattr(atoms.calc, "results", {})
    assert frame.to_atoms() == atoms
    assert frame.energy == stored.get("energy", stored.get("energy_xtb"))
    assert frame.charge == stored.get("total_charge", 0)
    forces = next((stored[key] for key in ("forces", "force", "forces_xtb") if key in stored), None)
    assert np.array_equal(frame.forces, forces)


def test_published_rmd17_is_converted(shared):
    path = shared / "data/rmd17/rmd17_ethanol_test_01.npz"
    frames = read_labelled(path)
    with np.load(path) as stored:
        assert_allclose([frame.energy for frame in frames], stored["energies"] * KCAL_PER_MOL)
        assert_allclose([frame.forces for frame in frames], stored["forces"] * KCAL_PER_MOL)


def test_lists_and_globs_are_read_in_order(tmp_path):
    for name, energy in (("b.xyz", 2), ("a.xyz", 1), ("[c].xyz", 3)):
        (tmp_path / name).write_text(f"1\nenergy={energy}\nH 0 0 0\n")
    for given, energies in (
        ([tmp_path / "b.xyz", str(tmp_path / "a.xyz")], [2, 1]),
        (tmp_path / "?.xyz", [1, 2]),
        ((tmp_path / "[c].xyz", f"{tmp_path}/?.xyz"), [3, 1, 2]),
        (tmp_path.glob("a.*"), [1]),
    ):
        assert [each.energy for each in read(given)] == energies


@pytest.mark.parametrize("given", [None, 3, "", [], [None], b"a.xyz", {"path": "a.xyz"}, [["a.xyz"]]])
def test_what_is_no_path_is_refused_by_the_arguments_name(given):
    with pytest.raises(InputError, match="`path` must be a path, a glob or a list"):
        read(given)
