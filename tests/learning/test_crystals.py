"""`learn` from a config, on crystals, and with what is known already."""

import shutil

import ase.io
import numpy as np
import pytest
import yaml
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.calculators.vasp import Vasp

import forcefield
from forcefield.analysis.crystal import SITE
from forcefield.analysis.dynamics import Trajectory
from forcefield.data.options import ReadOptions
from forcefield.errors import InputError
from forcefield.learning import structures
from forcefield.learning.config import arguments_of
from forcefield.learning.exploration import Explorer, Scope, placed
from forcefield.learning.reference import suits_one_cell
from tests.support import SAMPLES, TINY_MODEL

KINDS = ["dynamics", "strain", "defects", "surfaces"]
QUICK = {"model": TINY_MODEL, "training": {"epochs": 1}, "minutes": 0.001, "rounds": 1, "max_labels": 8}


def scope_of(atoms, kinds=KINDS, max_atoms=40):
    return Scope([atoms], structures.crystals_among([atoms], False), kinds, (300, 600), (0, 5), max_atoms)


def test_each_kind_is_small_and_its_atoms_keep_their_moments():
    given = ase.io.read(SAMPLES / "Cu3Au.cif")
    given.set_initial_magnetic_moments([0.5, 2, 2, 2])
    frames = Explorer(scope_of(given), [], np.random.default_rng(0)).rattled(160)
    assert {each.config_type for each in frames} == {*KINDS}
    formulas = set()
    for frame in frames:
        atoms = placed([given], frame)
        assert len(atoms) <= 40 and (atoms.numbers == frame.numbers).all()
        assert (atoms.get_initial_magnetic_moments() == np.where(atoms.numbers == 79, 0.5, 2)).all()
        assert np.abs(EMT().get_forces(atoms)).max() < 15  # no contact is an outlier
        formulas |= {atoms.get_chemical_formula()} if frame.config_type == "defects" else set()
    assert formulas == {f"Au{8 + au}Cu{24 + cu}" for au in (-1, 0, 1) for cu in (-1, 0, 1) if au * cu <= 0}


def test_an_anion_takes_no_cations_site():
    given = bulk("MgO", "rocksalt", 4.2)
    for frame in Explorer(scope_of(given, ["defects"]), [], np.random.default_rng(0)).rattled(40):
        assert abs((frame.numbers == 8).sum() - (frame.numbers == 12).sum()) <= 1


def test_which_structures_count_as_crystals():
    slab, ion, hydride = bulk("Cu", cubic=True), bulk("Cu"), bulk("LiH", "rocksalt", 4.1)
    slab.center(6, axis=2)
    ion.info["charge"], glass = 1, bulk("Cu", cubic=True) * (2, 2, 3)
    glass.rattle(0.2)
    salt = bulk("MgO", "rocksalt", 4.2)
    salt.set_initial_charges([2, -2])
    given = [molecule("H2O"), slab, ion, hydride, glass, bulk("Cu"), salt]
    assert [*structures.crystals_among(given, False)] == [5]
    assert [*structures.crystals_among(given, True)] == [3, 4, 5]


def test_which_references_serve_cells_of_any_size():
    for reference in (EMT(), None, Vasp(kspacing=0.2), EMT(kpts=3.5), EMT(kpts={"density": 3.5})):
        assert suits_one_cell(reference) is None
    for reference in (
        Vasp(),
        Vasp(kspacing=0.2, nelect=8.0),
        EMT(kpoint_mp_grid="4 4 4"),
        EMT(kpts=(2, 2, 2)),
    ):
        assert suits_one_cell(reference)


def test_a_label_of_another_loop_starts_like_any_structure():
    (frame,) = Explorer(
        scope_of(given := ase.io.read(SAMPLES / "Cu3Au.cif")), [], np.random.default_rng(0)
    ).rattled(1)
    (start,) = structures.as_structures(placed([given], frame)[::-1], ReadOptions())
    (frame,) = Explorer(scope_of(start, ["dynamics"]), [], np.random.default_rng(0)).rattled(1)
    assert (placed([start], frame).numbers == frame.numbers).all() and SITE not in start.arrays


def test_the_barostat_finds_the_pressure(crystal_model):
    calculator = forcefield.Calculator(crystal_model, max_uncertainty=None)
    walk = Trajectory(bulk("SiC", "zincblende", 4.5, cubic=True), calculator, 10, np.random.default_rng(0), 8)
    while walk.steps < 400:
        last = walk.advance()
    assert -calculator.get_stress(last.atoms)[:3].mean() / ase.units.GPa == pytest.approx(8, abs=0.5)


def test_paths_are_relative_to_the_config_and_those_of_overrides_are_not(tmp_path, monkeypatch):
    (folder := tmp_path / "in").mkdir()
    monkeypatch.chdir(tmp_path)
    text = "Structures: [a.cif]\nreference: big.safetensors\nstart_from: nequix-oam-1\n"
    (folder / "learn.yaml").write_text(text + "minutes: 3\noutput: 2024\n")
    assert arguments_of("in/learn.yaml", ["pressure=[0, 1]", "training.minutes=2"]) == {
        "structures": [str(folder / "a.cif")],
        "reference": folder / "big.safetensors",
        "start_from": "nequix-oam-1",
        "output": folder / "2024",
        "pressure": [0, 1],
        "training": {"minutes": 2},
    }
    found = arguments_of("in/learn.yaml", ["output=here", "structures=b.cif", "reference=emt"])
    assert (found["output"], found["structures"], found["reference"]) == (tmp_path / "here", "b.cif", "emt")
    found = arguments_of("in/learn.yaml", ["pressure=10", "reference=lj", "reference.sigma=2"])
    assert (found["pressure"], found["reference"]) == (10, {"calculator": "lj", "sigma": 2})
    with pytest.raises(InputError, match=r"learn\.yaml: .*Did you mean 'pressure'"):
        arguments_of("in/learn.yaml", ["presure=1"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"temperature": [1, 2, 3]}, "one value or a range"),
        ({"pressure": [0, 1e5]}, "pressure must lie between"),
        ({"pressure": 1, "structures": molecule("CO")}, "no structure is periodic"),
        ({"pressure": 1, "structures": molecule("CO", vacuum=5, pbc=True)}, "without vacuum"),
        ({"explore": KINDS, "reference": Vasp(xc="pbe")}, "Without a density of k-points"),
        ({"structures": bulk("Mg")}, "does not serve: No EMT-potential for Mg"),
        ({"explore": ["surface"]}, "explore must be dynamics or strain or defects or surfaces"),
        ({"explore": "strain", "structures": molecule("CO")}, "must include dynamics"),
        ({"explore": KINDS, "reference": EMT(kpts=(4, 4, 4))}, "kpts suits cells of one size only"),
        ({"labels": "absent.xyz"}, "^labels: no file matches"),
        ({"start_from": "absent.safetensors"}, "^start_from"),
        ({"minutes": 1, "training": {"minutes": 2}}, "one setting"),
        ({"training": {"optimiser": "soap"}}, "Did you mean 'training.optimizer'"),
    ],
)
def test_mistakes_are_refused_at_once(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        forcefield.learn(**{"structures": bulk("Cu"), "reference": "emt", "output": tmp_path / "a"} | changes)
    assert not (tmp_path / "a").exists()


def labelled_copper(count, shift=0.0):
    frames = [bulk("Cu", cubic=True) for _ in range(count)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.05, seed)
        energy, forces = EMT().get_potential_energy(atoms) + shift * len(atoms), EMT().get_forces(atoms)
        atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=forces)
    return frames


def test_earlier_labels_a_model_and_other_sections_reach_the_training(tmp_path):
    options = QUICK | {"explore": "dynamics", "max_atoms": 4}
    first = forcefield.learn(bulk("Cu", cubic=True), "emt", tmp_path / "a", **options)
    ase.io.write(tmp_path / "test.xyz", labelled_copper(14)[12:])
    options |= {"model": None, "training": {"epochs": 1, "batch_size": 3}, "start_from": first.model_path}
    options |= {"labels": labelled_copper(12), "data": {"test": tmp_path / "test.xyz"}}
    second = forcefield.learn(bulk("Cu", cubic=True), "emt", tmp_path / "b", seed=1, **options)
    facts = forcefield.info(second.model_path)
    assert second.labels == 8 and facts["provenance"]["frames"] == 12 + 7 and facts["errors"]["test"]
    assert facts["settings"]["channels"] == 8 and facts["provenance"]["training"]["batch_size"] == 3
    with pytest.raises(InputError, match="another choice of start_from"):
        forcefield.learn(bulk("Cu", cubic=True), "emt", tmp_path / "b", **options | {"start_from": None})
    with pytest.raises(InputError, match="one zero of energy"):
        other = options | {"labels": labelled_copper(12, shift=-3.0)}
        forcefield.learn(bulk("Cu", cubic=True), "emt", tmp_path / "c", **other)


@pytest.mark.slow
def test_a_pretrained_models_student_is_narrow_unless_a_network_is_chosen(tmp_path, small_nequix):
    for name, preset, channels in (("a", None, 16), ("b", "default", 24)):
        options = QUICK | {"model": None, "preset": preset}
        outcome = forcefield.learn(molecule("H2O"), "nequix-oam-1", tmp_path / name, **options)
        assert forcefield.info(outcome.model_path)["settings"]["channels"] == channels


def test_a_fixed_mesh_keeps_the_given_cell(tmp_path, caplog):
    outcome = forcefield.learn(bulk("Cu", cubic=True), EMT(kpts=(4, 4, 4)), tmp_path, **QUICK)
    assert {len(each) for each in ase.io.read(outcome.labels_path, ":")} == {4} and "kpts" in caplog.text
    assert outcome.properties_path is None


@pytest.mark.slow
def test_the_command_explores_every_kind_and_goes_on(command, tmp_path, monkeypatch):
    shutil.copy(SAMPLES / "Cu3Au.cif", tmp_path)
    config = QUICK | {"structures": "Cu3Au.cif", "reference": {"calculator": "emt"}, "output": "run"}
    config |= {"rounds": 2, "max_labels": 32, "max_atoms": 20, "temperature": [300, 900], "pressure": [0, 5]}
    (tmp_path / "learn.yaml").write_text(yaml.safe_dump(config | {"training": {"epochs": 10}}))
    monkeypatch.setattr("forcefield.analysis.materials._WIDTH", 5.0)
    status, output, messages = command("learn", "--config", tmp_path / "learn.yaml")
    assert status == 0 and "32 labels" in output and "Antisite Cu on Au" in messages
    chosen = ase.io.read(tmp_path / "run/round-01/chosen.xyz", ":")
    assert {each.info["config_type"] for each in chosen} == {*KINDS} and max(map(len, chosen)) <= 20
    page = (tmp_path / "run/properties.html").stat().st_mtime_ns
    assert command("learn", "--config", tmp_path / "learn.yaml")[1] == output
    assert (tmp_path / "run/properties.html").stat().st_mtime_ns == page
