"""What is chosen from the data: the cutoff, and the groups of elements."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.neighborlist import neighbor_list

from forcefield.data.dataset import Dataset
from forcefield.model.fitting.cutoff import suitable_cutoff
from forcefield.model.fitting.statistics import measure_statistics
from tests.support import as_frame


@pytest.mark.parametrize("atoms", [molecule("C6H6"), molecule("SiCl4"), bulk("C"), bulk("Cu")], ids=str)
def test_molecules_and_dense_crystals_keep_the_usual_cutoff(atoms):
    assert suitable_cutoff(Dataset.of([as_frame(atoms)]), 5.0, 36) == pytest.approx(5.0, abs=0.11)


@pytest.mark.parametrize("symbol", ["Na", "K", "Pb", "Xe"])
def test_a_crystal_of_large_atoms_gets_about_the_wanted_neighbours(symbol):
    atoms = bulk(symbol) * 4
    atoms.rattle(0.25)
    cutoff = suitable_cutoff(Dataset.of([as_frame(atoms)]), 5.0, 36)
    assert len(neighbor_list("i", atoms, cutoff)) / len(atoms) == pytest.approx(36, rel=0.3)


def groups_of(formula):
    atoms = Atoms(formula)
    atoms.positions[:, 0] = 2.0 * np.arange(len(atoms))
    frame = as_frame(atoms)
    statistics = measure_statistics([frame], [frame], 5.0)
    members = [
        np.array(statistics.symbols)[statistics.groups == group] for group in range(statistics.group_count)
    ]
    return [" ".join(each) for each in members]


def test_few_elements_keep_their_own_splines():
    assert groups_of("CHNO") == ["H", "C", "N", "O"]


def test_many_elements_share_one():
    assert groups_of("H5C3O2FS") == ["H C O F S"]
