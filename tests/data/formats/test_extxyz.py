import bz2
import gzip
import lzma
import random

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.errors import InputError

FRAME = """2
Lattice="3 0 0 1 4 0 0 0 5" Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.25 note="a b" pbc="T T F"
Na 0.00000 0.00000 0.00000 0.00000 0.00000 1.51234
Cl 0.00000 0.00000 2.50000 0.00000 0.00000 -1.51234
"""
TEXT = FRAME * 2


def read_bytes(folder, content, name="a b.xyz", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read(folder / name, **options)


def assert_is_the_sample(frames, count=2):
    assert len(frames) == count
    for frame in frames:
        assert (frame.numbers.tolist(), frame.numbers.dtype) == ([11, 17], np.int64)
        assert frame.positions.tolist() == [[0, 0, 0], [0, 0, 2.5]]
        assert frame.cell.tolist() == [[3, 0, 0], [1, 4, 0], [0, 0, 5]]
        assert (frame.pbc.tolist(), frame.energy) == ([True, True, False], -1.25)
        assert frame.forces.tolist() == [[0, 0, 1.51234], [0, 0, -1.51234]]


def test_a_file_that_ase_wrote(tmp_path):
    atoms = bulk("Cu", cubic=True)
    atoms.rattle(0.1, seed=0)
    atoms.calc = EMT()
    stress = atoms.get_stress(voigt=False)
    atoms.info = {"quote": 'say "hi"', "nested": {"a": [1, "b"]}, "path": r"C:\new"}
    ase.io.write(tmp_path / "a.extxyz", atoms)
    [frame] = read(tmp_path / "a.extxyz")
    assert frame.energy == atoms.get_potential_energy()
    assert_allclose(frame.forces, atoms.get_forces(), atol=1e-8)
    assert_allclose(frame.stress, stress)
    assert atoms.info.items() <= frame.info.items()


SAVED_OTHERWISE = {
    "bom": FRAME.encode("utf-8-sig") * 2,
    "utf-16": TEXT.encode("utf-16"),
    "latin-1": TEXT.replace("a b", "Å").encode("latin-1"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "blank lines": f"\n{FRAME}\n \n{FRAME}\n",
    "tabs": TEXT.replace(" ", "\t"),
    "lower case": TEXT.lower(),
    "upper case": TEXT.upper(),
    "spaced equals": TEXT.replace("=", " = "),
    "single quotes": TEXT.replace('"', "'"),
    "fortran": TEXT.replace("2.50000", "0.25D+01").replace("-1.25", "-0.125d1"),
    "brackets": TEXT.replace('"3 0 0 1 4 0 0 0 5"', "[[3,0,0], [1,4,0], [0,0,5]]").replace(
        '"T T F"', "[T,T,F]"
    ),
    "pbc as digits": TEXT.replace("T T F", "1 1 0"),
    "quoted energy": TEXT.replace("-1.25", '"-1.25"'),
    "atomic numbers": TEXT.replace("species:S", "Z:I").replace("Na", "11").replace("Cl", "17"),
    "commas between entries": TEXT.replace("-1.25", "-1.25,"),
    "no final newline": TEXT.rstrip(),
}


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_other_ways_to_save_the_same_frames(tmp_path, way):
    assert_is_the_sample(read_bytes(tmp_path, SAVED_OTHERWISE[way]))


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("a.xyz.gz", gzip.compress),
        ("a.XYZ.xz", lzma.compress),
        ("a@1.extxyz.bz2", bz2.compress),
        ("a.txt", bytes),
    ],
)
def test_file_names(tmp_path, name, compress):
    assert_is_the_sample(read_bytes(tmp_path, compress(TEXT.encode()), name))


def test_plain_xyz(tmp_path):
    first, second = read_bytes(
        tmp_path, "1\nAnn's 2nd try\nH 0 0 1\n1\n\nO 0 0 0 1 2 3\n", forces_key="unnamed"
    )
    assert (first.info, first.pbc.any(), first.energy) == ({"comment": "Ann's 2nd try"}, False, None)
    assert second.forces.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("column", ["type:I", "species:S"])
def test_type_numbers_need_species(tmp_path, column):
    text = TEXT.replace("species:S", column).replace("Na", "2").replace("Cl", "1")
    assert_is_the_sample(read_bytes(tmp_path, text, species=["Cl", "Na"]))
    with pytest.raises(InputError, match="--species O,H"):
        read_bytes(tmp_path, text)
    with pytest.raises(InputError, match="atom 0: its type is 2"):
        read_bytes(tmp_path, text, species="Cl")
    with pytest.raises(InputError, match="names its elements"):
        read_bytes(tmp_path, TEXT, species="Cl,Na")


@pytest.mark.parametrize("unit", ["energy_unit=Ry", "Ry", "(Rydberg)"])
def test_a_unit_in_the_comment_line_is_obeyed(tmp_path, unit):
    text = FRAME.replace("note", f"{unit} note")
    assert_allclose(read_bytes(tmp_path, text)[0].energy, -1.25 * 13.605693)
    with pytest.raises(InputError, match="--energy-unit eV"):
        read_bytes(tmp_path, text, energy_unit="eV")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2\n", "3\n", "line 8: the file is cut off after 2 of the frame's 3 atoms"),
        ("2\n", "0\n", "line 5: the frame has no atoms"),
        ("2\n", "1000000000\n", "line 5: the frame claims 1000000000 atoms"),
        ("2\n", "two\n", "line 5: a frame must start with its number of atoms"),
        ("-1.51234\n", "-1.51", "line 8: the file is cut off inside its last number"),
        (" -1.51234\n", "", "atom 1, line 8: expected 7 columns"),
        (" 1.51234", " 1.51234 9", "atom 0, line 7: expected 7 columns"),
        ("2.50000", "2,50000", "atom 1, line 8: '2,50000' in 'pos' is not a number. Write decimals"),
        ("2.50000", "NaN", "atom 1: the position is not finite"),
        ("Cl", "Xx", "atom 1, line 8: 'Xx' is not an element symbol"),
        ("Cl", "X", "'X' is not an element symbol"),
        ("pos:R:3", "pos:R", "line 6: Properties="),
        ("pos:R:3", "where:R:3", "line 6: Properties must include the positions"),
        ('0 0 5"', '0 5"', "line 6: 'Lattice' must be 9 numbers"),
        ('"3 0 0 1 4 0 0 0 5"', "3.0 0.0", "line 6: 0.0 belongs to no key"),
        ('T F"', "T F", "line 6: the quote after 'pbc=' is not closed"),
        ("T T F", "T T", "line 6: pbc must be three"),
        ("note", "energy=2 note", "line 6: 'energy' appears twice"),
    ],
)
def test_faults_are_refused_with_frame_and_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"frame 1.*{message}"):
        read_bytes(tmp_path, FRAME + FRAME.replace(old, new))


def test_a_cell_under_another_name_is_not_dropped(tmp_path):
    with pytest.raises(InputError, match="'cell' looks like a cell"):
        read_bytes(tmp_path, FRAME.replace("Lattice", "cell").replace(' pbc="T T F"', ""))


def test_a_cut_anywhere_gives_whole_frames_or_an_error(tmp_path):
    whole = {len(FRAME) - 1: 1, len(FRAME): 1, len(TEXT) - 1: 2}
    for length in range(len(TEXT)):
        if length in whole:
            assert_is_the_sample(read_bytes(tmp_path, TEXT[:length]), whole[length])
        else:
            with pytest.raises(InputError):
                read_bytes(tmp_path, TEXT[:length])


def test_random_damage_gives_frames_or_a_clear_error(tmp_path):
    generator = random.Random(0)
    refused = 0
    for _ in range(500):
        at = generator.randrange(len(TEXT))
        noise = "".join(generator.choices("\"'=[]{}\\:, \n\0-.019eTS²", k=generator.randrange(3)))
        try:
            frames = read_bytes(tmp_path, TEXT[:at] + noise + TEXT[at + generator.randrange(4) :])
        except InputError:
            refused += 1
        else:
            assert [frame.positions.shape for frame in frames] == [(2, 3)] * 2
    assert 100 < refused < 500
