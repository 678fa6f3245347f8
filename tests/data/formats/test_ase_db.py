import sqlite3
from contextlib import closing

import ase.db
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.singlepoint import SinglePointCalculator

from forcefield.data import read
from forcefield.data.formats import ase_db
from forcefield.errors import InputError


def database(path, metadata=None, energy=None, **row):
    atoms = Atoms("OH", [[0, 0, 0], [0, 0, 1]])
    atoms.calc = None if energy is None else SinglePointCalculator(atoms, energy=energy)
    rows = ase.db.connect(path)
    rows.write(atoms, **row)
    rows.metadata = metadata or {}
    return path


@pytest.mark.parametrize("name", ["a.db", "a.json"])
def test_labels_in_key_value_pairs_and_lists(tmp_path, name):
    row = {"dft_energy": -3.0, "total_charge": -1, "data": {"dft_forces": [[0, 0, 1], [0, 0, -1]]}}
    [frame] = read(database(tmp_path / name, **row))
    assert (frame.energy, frame.charge, frame.forces[:, 2].tolist()) == (-3, -1, [1, -1])


def test_two_energies_are_refused_until_one_is_named(tmp_path):
    path = database(tmp_path / "a.db", energy=-1.0, data={"energy": -2.0})
    with pytest.raises(InputError, match="several keys"):
        read(path)
    assert [read(path, energy_key=key)[0].energy for key in ("energy", "calculator_energy")] == [-2, -1]


def test_schnetpacks_units_are_those_of_the_chosen_keys(tmp_path):
    data = {"U0": np.array([-1.0]), "forces": np.ones((2, 3))}

    stated = {"U0": "Ha", "forces": "kcal/mol/Ang", "gap": "Debye"}
    path = database(tmp_path / "a.db", {"_distance_unit": "Bohr", "_property_unit_dict": stated}, data=data)
    [frame] = read(path, energy_key="U0")
    found = frame.energy, frame.forces[0, 0], frame.positions[1, 2]
    assert found == pytest.approx((-units.Hartree, units.kcal / units.mol, units.Bohr))
    with pytest.raises(InputError, match="'U0' is stored in Ha"):
        read(path, energy_key="U0", energy_unit="eV")


def test_an_unknown_stated_unit_needs_the_option(tmp_path):
    path = database(tmp_path / "a.db", {"_property_unit_dict": {"energy": 1.0}}, data={"energy": -2.0})
    with pytest.raises(InputError, match=r"unknown unit 1.0. Give --energy-unit"):
        read(path)
    assert read(path, energy_unit="Ry")[0].energy == -2 * units.Ry


def test_rows_come_in_order_across_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(ase_db, "_PAGE", 2)
    for energy in range(5):
        database(tmp_path / "a.db", energy=float(energy))
    assert [each.energy for each in read(tmp_path / "a.db")] == [0, 1, 2, 3, 4]


def test_another_programs_database_is_refused_and_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.execute("CREATE TABLE notes (text)")
    before = (tmp_path / "a.db").read_bytes()
    with pytest.raises(InputError, match="not one of ASE's"):
        read(tmp_path / "a.db")
    assert (tmp_path / "a.db").read_bytes() == before
