import numpy as np
import pytest
from ase.build import bulk
from ase.neighborlist import neighbor_list

from forcefield.data import verlet
from forcefield.data.neighbors import find_neighbors
from forcefield.data.verlet import VerletList

OPEN = np.zeros((3, 3)), np.zeros(3, dtype=bool)


@pytest.mark.parametrize("pbc", [(1, 1, 1), (1, 1, 0)])
def test_a_very_skewed_cell_has_the_neighbours_of_its_lattice(pbc):
    atoms = bulk("Si")
    atoms.pbc = pbc
    skewed = np.array([[1, 0, 0], [25, 1, 0], [0, 25, 1]]) @ atoms.cell.array
    found = find_neighbors(atoms.positions, skewed, atoms.pbc, 5.0)
    np.testing.assert_allclose(
        np.sort(np.linalg.norm(found.vectors, axis=1)), np.sort(neighbor_list("d", atoms, 5.0))
    )


def test_atoms_very_far_apart_need_no_grid_of_that_size():
    positions = np.array([[0, 0, 0], [1.0, 0, 0]]) + 9e7 * np.array([[[-1]], [[0]], [[1]]])
    assert find_neighbors(positions.reshape(-1, 3), *OPEN, 5.0).senders.tolist() == [1, 0, 3, 2, 5, 4]


def test_a_cluster_in_nanometres_is_refused_before_its_pairs_are_listed():
    positions = np.indices((10, 10, 10)).reshape(3, -1).T * 2.5
    assert len(find_neighbors(positions, *OPEN, 5.0).senders)
    with pytest.raises(ValueError, match="length unit"):
        find_neighbors(positions / 10, *OPEN, 5.0)


def test_a_search_with_a_skin_always_finds_what_a_fresh_one_does():
    rng, search, atoms = (
        np.random.default_rng(0),
        VerletList(4.0, skin=0.5),
        bulk("Si", cubic=True) * (2, 1, 1),
    )

    def edges(found):
        assert (np.diff(found.receivers) >= 0).all()
        return sorted(np.column_stack([found.receivers, found.senders, found.vectors.round(9)]).tolist())

    changes = [
        lambda: atoms.rattle(0.06, rng=rng),
        lambda: atoms.rattle(0.06, rng=rng),
        lambda: atoms.set_cell(atoms.cell * rng.uniform(0.97, 1.03), scale_atoms=rng.random() < 0.5),
        lambda: atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.01, (3, 3))), scale_atoms=True),
        lambda: atoms.translate(rng.normal(0, 3, 3)),
        lambda: atoms.set_pbc(rng.random(3) < 0.7),
        lambda: atoms.pop() if len(atoms) > 8 else atoms.wrap(),
    ]
    for choice in rng.integers(len(changes), size=400):
        changes[choice]()
        geometry = atoms.positions, atoms.cell.array, atoms.pbc
        assert edges(search(*geometry)) == edges(find_neighbors(*geometry, 4.0))


@pytest.mark.parametrize("repeat", [1, 4, 7, 40])
@pytest.mark.parametrize(
    ("spacing", "pbc"),
    [(0.5, (1, 1, 1)), (0.08, (1, 1, 0)), (0.0008, (0, 0, 1))],
    ids=["crystal of 8 atoms per Å³", "slab of 12,000 neighbours", "wire of 12,000 neighbours"],
)
def test_too_many_neighbours_are_refused_whatever_the_number_of_atoms(spacing, pbc, repeat):
    counts, rng = np.where(pbc, repeat, 1), np.random.default_rng(0)
    positions, cell = np.indices(counts).reshape(3, -1).T * spacing, np.diag(counts * spacing)
    positions += rng.integers(-50, 50, positions.shape) * pbc @ cell
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    with pytest.raises(ValueError, match="5000 neighbours per atom"):
        find_neighbors(positions @ turn, cell @ turn, pbc, 5.0)


@pytest.mark.parametrize(("spacing", "pbc"), [(0.7, (1, 1, 1)), (0.22, (1, 1, 0)), (0.011, (1, 0, 0))])
def test_structures_just_within_the_limits_are_searched(spacing, pbc):
    counts = np.where(pbc, round(510 ** (1 / sum(pbc))), 1)
    positions = np.indices(counts).reshape(3, -1).T * spacing
    assert len(find_neighbors(positions, np.diag(counts * spacing), pbc, 5.0).senders) > 900 * len(positions)


def test_a_kept_list_outlasts_a_barostats_steps_and_still_finds_faults(monkeypatch):
    searches, search, atoms = [], VerletList(4.0, skin=0.5), bulk("Si", cubic=True)
    original = verlet.candidates
    monkeypatch.setattr(verlet, "candidates", lambda *given: searches.append(None) or original(*given))
    for _ in range(20):
        atoms.set_cell(atoms.cell * 0.999, scale_atoms=True)
        search(atoms.positions, atoms.cell.array, atoms.pbc)
    assert len(searches) == 1
    pair = np.array([[0, 0, 0], [0.2, 0, 0]])
    search(pair, *OPEN)
    for factor, message in ((0, "same point"), (np.nan, "must be finite")):
        with pytest.raises(ValueError, match=message):
            search(factor * pair, *OPEN)
