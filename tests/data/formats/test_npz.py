import numpy as np
import pytest
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.errors import InputError
from tests.support import read_labelled

POSITIONS = np.arange(18.0).reshape(3, 2, 3)
ENERGIES = np.array([-1.0, -2, -3])
RMD17 = {"nuclear_charges": np.uint8([8, 1]), "coords": POSITIONS, "energies": ENERGIES, "forces": -POSITIONS}
SGDML = {"z": [8, 1], "R": POSITIONS, "E": ENERGIES[:, None], "F": -POSITIONS, "e_unit": b"eV"}


@pytest.fixture
def npz(tmp_path):
    def write(layout, **changes):
        entries = {key: value for key, value in (layout | changes).items() if value is not None}
        np.savez(tmp_path / "a.npz", **entries)
        return tmp_path / "a.npz"

    return write


def test_rmd17_is_in_kcal_per_mol_unless_the_user_says_otherwise(npz):
    path = npz(RMD17, old_energies=2 * ENERGIES, old_forces=POSITIONS)
    frame = read(path)[2]
    assert_allclose([frame.energy, frame.forces[1, 2]], np.array([-3, -17]) / 23.060548)
    assert (frame.numbers.tolist(), frame.positions[1, 2], frame.pbc.any()) == ([8, 1], 17, False)
    assert read(path, energy_unit="eV", energy_key="old_energies")[2].energy == -6


def test_sgdml_stores_its_units(npz):
    path = npz(SGDML, r_unit="nm")
    frame = read(path, energy_unit="ev")[2]
    assert_allclose([frame.energy, frame.positions[1, 2], frame.forces[1, 2]], [-3, 170, -1.7])
    with pytest.raises(InputError, match=r"in eV.*--energy-unit kcal/mol"):
        read(path, energy_unit="kcal/mol")


def test_sgdml_lattice_vectors_are_columns(npz):
    frame = read(npz(SGDML, lattice=[[3, 1, 0], [0, 4, 0], [0, 0, 5]]))[0]
    assert (frame.cell[1].tolist(), frame.pbc.all()) == ([1, 4, 0], True)


def test_a_pickled_entry_is_never_loaded(npz, tmp_path, caplog):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    assert len(read(npz(SGDML, notes=np.array([Marker()], dtype=object)))) == 3
    assert not (tmp_path / "ran").exists()
    assert "'notes' is a pickle" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"e_unit": None}, "stores no e_unit.*--energy-unit kcal/mol"),
        ({"e_unit": "joule"}, "Unknown energy_unit 'joule'"),
        ({"z": None}, "Keys found: R, E, F"),
        ({"z": [8, 1, 1]}, "expected atomic numbers"),
        ({"z": [8, 0]}, "atom 1: no element has the atomic number 0"),
        ({"E": ENERGIES[:2]}, r"'E' has the shape \[2\]"),
        ({"F": POSITIONS[:2]}, "'F' has the shape"),
        ({"F": None, "force": POSITIONS}, "--forces-key force"),
        ({"cell": np.eye(3)}, "'cell' is in neither layout"),
    ],
)
def test_faults(npz, changes, message):
    with pytest.raises(InputError, match=message):
        read_labelled(npz(SGDML, **changes))
