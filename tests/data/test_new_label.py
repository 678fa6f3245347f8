"""A row that is added to the table of properties is all that the readers and writers need."""

import shutil

import ase.db
import numpy as np
from ase.build import molecule

from forcefield.data import read
from tests.support import ROOT, python

ROWS = """
    Property("magmoms", True, (), "μB", keys=("magmoms",)),
    Property("field", True, (3,), "V/Å", keys=("field",)),
    Property("binding_energy", False, (), "eV", keys=("binding_energy",)),
"""
SCRIPT = """
import ase.db, ase.io, numpy as np
from pathlib import Path
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator
from forcefield.data import read
from forcefield.data.converting import convert
from forcefield.data.properties import Prediction
from forcefield.data.writing import write_predictions

labels = {"magmoms": np.array([1.0, 0.5, 0.25]), "field": np.eye(3), "binding_energy": -2.5}
atoms = molecule("H2O")
atoms.calc = SinglePointCalculator(atoms, energy=-1.0, magmoms=labels["magmoms"])
ase.db.connect("a.db").write(atoms, binding_energy=-2.5, data={"field": labels["field"]})
atoms.calc.results |= labels
in_memory = read(atoms)
atoms.calc.results = {"energy": -1.0, "magmoms": labels["magmoms"]}
atoms.info["binding_energy"], atoms.arrays["field"] = -2.5, labels["field"]
ase.io.write("a.xyz", atoms)
convert(in_memory, "b.xyz"), convert("a.db", "b.store")
write_predictions(Path("c.xyz"), [(in_memory[0], Prediction(energy=-1.0, **labels))])
for frame in [*in_memory, *read(["a.db", "a.xyz", "b.xyz", "b.store"]), *read("c.xyz", energy_key="energy")]:
    for name, value in labels.items():
        assert np.array_equal(frame.label(name, strict=True), value), (frame.origin, name)
assert np.array_equal(frame.arrays["REF_magmoms"], labels["magmoms"])
atoms.calc.results = {}
atoms.info = {"REF_energy": -1.0, "REF_binding_energy": -3.5}
assert read(atoms)[0].label("binding_energy") == -3.5
atoms.calc.results = {"energy": -1.0, "magmoms": labels["magmoms"]}
atoms.info = {}
ase.io.write("a.traj", atoms)
print(read("a.traj")[0].label("magmoms").tolist())
"""


def test_new_rows_arrive_from_every_source_and_survive_writing(tmp_path):
    shutil.copytree(ROOT / "forcefield", tmp_path / "forcefield")
    table = tmp_path / "forcefield" / "data" / "properties.py"
    table.write_text(table.read_text().replace("_ROWS = [\n", f"_ROWS = [{ROWS}"))
    result = python("-c", SCRIPT, cwd=tmp_path)
    assert result.stdout == "[1.0, 0.5, 0.25]\n", result.stderr


def test_the_dipole_of_three_atoms_is_not_taken_for_a_column(tmp_path):
    ase.db.connect(tmp_path / "a.db").write(molecule("H2O"), data={"dipole": np.array([0, 0, 0.4])})
    assert read(tmp_path / "a.db")[0].label("dipole").tolist() == [0, 0, 0.4]
