import numpy as np
import pytest

from forcefield.data import read
from forcefield.errors import InputError
from tests.data.writers import assert_same, waters, write_deepmd_npy


@pytest.fixture
def system(tmp_path):
    write_deepmd_npy(tmp_path / "all" / "b", waters())
    return tmp_path / "all" / "b"


def test_a_folder_of_systems_is_read_in_the_order_of_their_names(system):
    write_deepmd_npy(system.parent / "a" / "deep", waters()[::-1])
    frames = read(system.parent)
    assert_same(frames, waters()[::-1] + waters())
    assert frames[5].origin.endswith("all, frame 5 (in b/set.001)")


def test_linked_systems_are_read_once(system, tmp_path):
    write_deepmd_npy(tmp_path / "elsewhere", waters()[::-1])
    (system.parent / "a").symlink_to(tmp_path / "elsewhere")
    (system / "circle").symlink_to(system.parent)
    assert_same(read(system.parent), waters()[::-1] + waters())


def test_a_map_of_other_names_gives_way_to_the_species(system):
    (system / "type_map.raw").write_text("OW\nHW\n")
    with pytest.raises(InputError, match=r"'OW' is not an element.*--species"):
        read(system)
    assert_same(read(system, species="O,H"), waters())


def test_types_without_a_map_count_from_zero(system):
    (system / "type_map.raw").unlink()
    with pytest.raises(InputError, match=r"types 0, 1, \.\.\. as in --species"):
        read(system)
    assert_same(read(system, species="O,H"), waters())


def test_molecules_need_the_marker(system):
    for path in system.glob("*/box.npy"):
        path.unlink()
    with pytest.raises(InputError, match=r"no box\.npy.*nopbc"):
        read(system)
    (system / "nopbc").touch()
    assert not read(system)[0].pbc.any()


def test_sets_of_mixed_types_lose_their_padding(system):
    np.save(system / "set.001" / "real_atom_types.npy", [[1, 0, 0, -1, 1, -1]])
    frame = read(system)[2]
    assert frame.numbers.tolist() == [1, 8, 8, 1]
    assert np.array_equal(frame.forces, waters()[2].forces[[0, 1, 2, 4]])


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("energy", np.zeros(3), "call for 2 frames of 1 numbers"),
        ("force", np.zeros((18, 2)), "call for 2 frames of 18"),
        ("energy", np.array([{}, {}]), "pickle"),
        ("real_atom_types", np.full((2, 6), 2), "names types 0 to 1"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(system, name, array, message):
    np.save(system / "set.000" / f"{name}.npy", array)
    with pytest.raises(InputError, match=message):
        read(system)


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="not DeePMD data"):
        read(tmp_path)
