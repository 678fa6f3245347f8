import ase.io
import pytest
from ase.build import bulk, molecule

from forcefield.data import read, structure


@pytest.mark.parametrize(
    ("info", "charges", "moments", "pbc", "expected"),
    [
        ({}, [0.4, 0.3, 0.29], None, False, (1, None)),
        ({"total_charge": 0}, [1, 0, 0], None, False, (0, None)),
        ({"charge": 2}, [0, 0, 0], None, False, (2, None)),
        ({}, None, [-2, 0, 0], False, (0, 3)),
        ({}, None, [[0, 1.2, 1.6], [0, 0, 0], [0, 0, 0]], False, (0, 3)),
        ({}, [1, 0, 0], [3, 0, 0], False, (1, 4)),
        ({}, [1, 0, 0], [1, 0, 0], False, (1, None)),
        ({}, None, [1, 1, 1], False, (0, None)),
        ({}, None, [0.6, 0.6, 0.6], False, (0, None)),
        ({}, [-0.8, 0.5, 0.5], None, False, (0, None)),
        ({}, None, [2, 0, 0], True, (0, None)),
        ({"mult": 1}, None, [2, 0, 0], False, (0, 1)),
    ],
)
def test_files_and_atoms_have_one_rule_for_charge_and_spin(tmp_path, info, charges, moments, pbc, expected):
    atoms = molecule("H2O", vacuum=3, pbc=pbc, info=info, charges=charges, magmoms=moments)
    ase.io.write(tmp_path / "a.traj", atoms)
    [stored] = read(tmp_path / "a.traj")
    assert (stored.charge, stored.spin) == expected
    frame = structure.frame_of(atoms, "water")
    assert (frame.charge, frame.spin) == expected and frame.positions is atoms.positions


def test_a_spin_of_zero_is_unset_in_atoms_but_a_mistake_as_an_argument():
    assert structure.frame_of(molecule("H2O", info={"spin": 0}), "water").spin is None
    assert structure.state_info(None, 3, "attach") == {"spin": 3}
    with pytest.raises(ValueError, match="spin=0 gives no spin multiplicity"):
        structure.state_info(0, 0, "attach")


def test_a_piece_of_ases_crystal_has_no_spin():
    cluster = bulk("Ni").repeat((10, 1, 1))
    cluster.pbc = False
    assert cluster.get_initial_magnetic_moments().sum() == pytest.approx(6)
    assert structure.frame_of(cluster, "nickel").spin is None


def test_partial_charges_are_not_rounded_to_an_ion():
    with pytest.raises(ValueError, match=r"sum to 0\.6, which is no whole charge"):
        read(molecule("H2O", charges=[-0.2, 0.4, 0.4]))
