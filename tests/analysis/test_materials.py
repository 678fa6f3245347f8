"""A crystal's cells and properties, against values that are computed here in other ways."""

import json

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.optimize import BFGS
from ase.spacegroup import crystal

import forcefield
from forcefield.analysis import materials
from forcefield.analysis.crystal import SITE, Crystal
from forcefield.analysis.report import properties_page
from forcefield.errors import InputError
from forcefield.integrations.calculators import as_calculator, is_cheap
from tests.support import SAMPLES

CRYSTALS = {
    "Fm-3m": bulk("MgO", "rocksalt", 4.2),
    "Im-3m": bulk("W") * (2, 1, 1),
    "P6_3/mmc": bulk("Mg"),
    "R-3m": bulk("Bi"),
    "Cmcm": crystal("U", [(0, 0.1, 0.25)], spacegroup=63, cellpar=[2.85, 5.87, 4.96]),
    "Amm2": crystal(["Ce", "Ni"], [(0, 0, 0), (0.5, 0, 0.6)], spacegroup=38, cellpar=[3.9, 4.5, 6.2]),
    "P4_2/mnm": crystal(["Ti", "O"], [(0, 0, 0), (0.3, 0.3, 0)], spacegroup=136, cellpar=[4.6, 4.6, 3.0]),
}


@pytest.mark.parametrize("group", CRYSTALS)
def test_every_cell_of_a_crystal_has_its_energy_per_atom_and_its_elements(group):
    given = CRYSTALS[group].copy()
    given.rotate(31, (1, 2, 3), rotate_cell=True)
    found, pairs = Crystal.of(given), LennardJones(sigma=2, rc=5)
    assert found.group == group and len(found.primitive) <= len(given)
    for atoms in (found.primitive, found.conventional, *found.supercells(40)):
        assert len(atoms) <= 40 and (given.numbers[atoms.arrays[SITE]] == atoms.numbers).all()
        expected = pairs.get_potential_energy(given) / len(given)
        assert pairs.get_potential_energy(atoms) / len(atoms) == pytest.approx(expected, rel=1e-6)
    slabs = found.slabs(9, 5, 72).values()
    assert slabs and all(len(each) <= 72 and each.pbc.all() for each in slabs)
    assert {each.get_chemical_formula(empirical=True) for each in slabs} == {
        given.get_chemical_formula(empirical=True)
    }


def test_polar_faces_are_left_out_and_a_slab_is_cut_where_the_planes_are_furthest_apart():
    assert [*Crystal.of(CRYSTALS["Fm-3m"]).slabs(10)] == [(1, 0, 0), (1, 1, 0)]
    heights = np.unique(Crystal.of(bulk("Si")).slabs(10)[1, 1, 1].positions[:, 2].round(3))
    assert heights[1] - heights[0] == pytest.approx(5.43 * 3**0.5 / 12, abs=0.01)  # a whole double layer


def test_opposite_moments_double_the_cell():
    atoms = bulk("Cr", cubic=True)
    atoms.set_initial_magnetic_moments([1, -1])
    assert sorted(Crystal.of(atoms).primitive.get_initial_magnetic_moments()) == [-1, 1]


def relaxed_energy(atoms):
    atoms.calc = EMT()
    BFGS(atoms, logfile=None).run(0.003)
    return atoms.get_potential_energy()


def test_coppers_properties_and_a_failure_in_the_table_and_on_the_page(monkeypatch):
    class OnlyBulk(EMT):
        def calculate(self, atoms, *arguments):
            if len(atoms) > 4:
                raise RuntimeError("too <large>. More words.")
            super().calculate(atoms, *arguments)

    monkeypatch.setattr(materials, "_WIDTH", 7.0)
    found = materials.compare(Crystal.of(bulk("Cu", a=3.7)), OnlyBulk(), EMT())
    values = {row.name: row.reference for row in found.rows}
    a = values["Lattice a"]
    assert a == pytest.approx(3.590, abs=1e-3)
    assert (values["C11"] + 2 * values["C12"]) / 3 == pytest.approx(values["Bulk modulus"], rel=0.01)
    ideal, sheared = bulk("Cu", a=a), bulk("Cu", a=a)
    sheared.set_cell(ideal.cell @ [[1, 0.005, 0], [0.005, 1, 0], [0, 0, 1]], scale_atoms=True)
    work = (relaxed_energy(sheared) - (each := relaxed_energy(ideal))) / ideal.get_volume()
    assert values["C44"] == pytest.approx(2 * work / 0.01**2 / units.GPa, rel=0.01)
    vacancy = relaxed_energy((bulk("Cu", a=a, cubic=True) * 2)[1:]) - 31 * each
    assert values["Vacancy of Cu"] == pytest.approx(vacancy, abs=2e-3)
    slab = fcc111("Cu", (1, 1, 6), a, vacuum=8)
    surface = (relaxed_energy(slab) - 6 * each) / 2 / slab.cell.area(2) * 16.0218
    assert values["Surface (111)"] == pytest.approx(surface, rel=0.005)
    assert values["Highest phonon"] == pytest.approx(7.9, abs=0.3) and abs(values["Lowest phonon"]) < 0.01

    assert found.rows[0].difference == 0 and found.rows[-1].model is None
    assert "The model gave no vacancy of Cu: too <large>." in str(found)
    page = properties_page("<b>", [found])
    assert "too &lt;large&gt;" in page and "<b>" not in page and page.count("<img") == 2


@pytest.mark.slow
def test_assess_compares_a_model_with_a_reference(command, crystal_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(materials, "_WIDTH", 5.0)
    ase.io.write("SiC.cif", bulk("SiC", "zincblende", 4.5))
    options = ["--model", crystal_model, "--reference", crystal_model, "--seconds", "0", "--json"]
    (found,) = json.loads(command("assess", "SiC.cif", *options)[1])["properties"]
    assert found["crystal"] == "CSi (F-43m)" and found["rows"][0]["model"] == pytest.approx(4.5, abs=0.2)
    assert all(row["model"] == pytest.approx(row["reference"], abs=0.01) for row in found["rows"])
    assert "Lattice a" in (tmp_path / "properties.html").read_text()


def test_a_reference_is_for_crystals_and_a_report_needs_one(molecule_model, tmp_path):
    molecule = SAMPLES / "ethanol_test.xyz"
    (boxed := ase.io.read(molecule)).center(4)
    boxed.pbc = True
    with pytest.raises(InputError, match="no structure is a crystal"):
        forcefield.assess(molecule_model, [molecule, boxed], reference="emt")
    with pytest.raises(InputError, match="report must be left out"):
        forcefield.assess(molecule_model, molecule, report=tmp_path / "page.html")


def test_calculators_by_name():
    assert type(as_calculator("EMT")) is EMT and is_cheap(EMT()) and not is_cheap(type("Own", (EMT,), {})())
    assert as_calculator({"calculator": "lj", "sigma": 2.5}).parameters["sigma"] == 2.5
    for given, message in [
        ("nequix", "Did you mean 'nequix-oam-1'"),
        ({"calculator": "emtt"}, "Did you mean 'emt'"),
        ({"calculator": "os.system"}, "one of ASE's names"),
        ({"sigma": 1}, "calculator is missing"),
        ({"calculator": "lj", "sigmaa": 1}, "Did you mean 'reference.sigma'"),
        ({"calculator": "eam", "potential": "absent.eam.alloy"}, "ASE cannot make"),
    ]:
        with pytest.raises(InputError, match=message):
            as_calculator(given)


def test_a_partly_occupied_site_is_refused(tmp_path):
    text = (SAMPLES / "Cu3Au.cif").read_text()
    assert forcefield.data.read(SAMPLES / "Cu3Au.cif")[0].numbers.tolist() == [79, 29, 29, 29]
    (tmp_path / "mixed.cif").write_text(text.replace("Au 0 0 0 1", "Au 0 0 0 0.6\nAg1 Ag 0 0 0 0.4"))
    with pytest.raises(InputError, match=r"partly occupied \(A. 0.\d, A. 0.\d\)"):
        forcefield.data.read(tmp_path / "mixed.cif")
