import numpy as np
from ase import Atoms
from ase.neighborlist import neighbor_list

from forcefield.data import Frame
from forcefield.data.contacts import RADII, Contacts


def test_shortest_distances_and_closest_pairs_are_those_of_a_full_search():
    rng, contacts, expected = np.random.default_rng(0), Contacts(4.0), np.full((119, 119), np.inf)
    for _ in range(6):
        structures = [
            Atoms(
                rng.choice([1, 8, 55], size),
                rng.uniform(0, 9, (size, 3)),
                cell=[9] * 3,
                pbc=rng.random() < 0.4,
            )
            for size in rng.choice([1, 2, 9, 70], 12)
        ]
        closest = contacts.add(
            [Frame(each.numbers, each.positions, each.cell.array, each.pbc) for each in structures]
        )
        for atoms, ratio in zip(structures, closest.ratios, strict=True):
            first, second, distances = neighbor_list("ijd", atoms, 4.0)
            ends = atoms.numbers[first], atoms.numbers[second]
            np.minimum.at(expected, ends, distances)
            np.testing.assert_allclose(
                ratio, np.min(distances / (RADII[ends[0]] + RADII[ends[1]]), initial=1)
            )
    np.testing.assert_allclose(contacts.shortest, expected)
