import numpy as np
import pytest

from forcefield.data import Frame


@pytest.mark.parametrize(
    ("count", "cell", "periodic", "config_type", "isolated"),
    [
        (1, np.zeros((3, 3)), False, None, True),
        (1, np.eye(3), False, None, True),
        (2, np.zeros((3, 3)), False, "IsolatedAtom", False),
        (1, 20 * np.eye(3), True, None, False),
        (1, 20 * np.eye(3), True, "IsolatedAtom", True),
        (1, 20 * np.eye(3), True, "isolated_atom", True),
        (1, 3 * np.eye(3), True, "IsolatedAtom", False),
        (1, np.array([[20.0, 0, 0], [20, 2, 0], [0, 0, 20]]), True, "IsolatedAtom", False),
    ],
)
def test_isolated_atom(count, cell, periodic, config_type, isolated):
    frame = Frame(
        np.ones(count, int), np.zeros((count, 3)), cell, np.full(3, periodic), config_type=config_type
    )
    assert frame.is_isolated_atom is isolated


def test_to_atoms_carries_everything_and_shares_nothing():
    stress = np.array([[1.0, 6, 5], [6, 2, 4], [5, 4, 3]])
    structure = (np.array([8]), np.zeros((1, 3)), np.eye(3), np.ones(3, bool))
    extras = {"charge": -1, "spin": 2, "info": {"a": "b"}, "arrays": {"tags": np.array([7])}}
    frame = Frame(*structure, energy=-1.5, forces=np.ones((1, 3)), stress=stress, **extras)
    atoms = frame.to_atoms()
    assert atoms.get_potential_energy() == -1.5
    assert atoms.get_forces().tolist() == [[1, 1, 1]]
    assert atoms.get_stress().tolist() == [1, 2, 3, 4, 5, 6]
    assert atoms.info == {"a": "b", "charge": -1, "spin": 2}
    assert atoms.get_tags().tolist() == [7]
    atoms.positions += 1
    assert not frame.positions.any()
