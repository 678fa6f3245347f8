"""What users stored with a release opens whole. tests/files/494f37b/README.md says how it was made."""

import json
import shutil

import ase.io
import numpy as np
import pytest
import safetensors.numpy
from ase import Atoms
from ase.build import molecule
from ase.calculators.emt import EMT

import forcefield
from tests.support import ROOT, log_of, relabelled

RELEASE = ROOT / "tests" / "files" / "494f37b"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))
    return tmp_path / "release"


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_gives_the_same_numbers(name):
    calculator = forcefield.Calculator(
        RELEASE / name, dtype="float64", relative_energies=True, max_uncertainty=None
    )
    for probe in EXPECTED["models"][name]:
        cell = Atoms(**{key: probe.get(key) for key in ("numbers", "positions", "cell", "pbc", "info")})
        atoms = cell * probe["repeat"] if "repeat" in probe else cell
        for key, expected in probe["results"].items():
            found = calculator.get_property(key, atoms)
            if key in ("energies", "forces", "force_uncertainty", "charges"):
                found = found[: len(cell)]
            # The uncertainty is stored and computed in float32.
            tolerance = 1e-4 if key == "force_uncertainty" else 1e-8
            np.testing.assert_allclose(found, expected, tolerance, 1e-8, err_msg=f"{probe['name']}: {key}")


def test_a_model_gives_only_the_energies_that_its_data_fixed():
    crystal = forcefield.Calculator(RELEASE / "models/crystal.safetensors", max_uncertainty=None)
    assert crystal.get_potential_energy(Atoms("SiC", [[0, 0, 0], [0, 0, 2]])) < 0
    with pytest.raises(ValueError, match=r"Si2 only up to a constant.*C8Si8"):
        crystal.get_potential_energy(Atoms("Si2", [[0, 0, 0], [0, 0, 2]]))
    ethanol = forcefield.Calculator(
        RELEASE / "models/molecule.safetensors", max_uncertainty=None
    )  # it had isolated atoms
    assert ethanol.get_potential_energy(Atoms("OH", [[0, 0, 0], [0, 0, 1]])) < 0


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_resumes_and_ends_as_it_would_have(copy, name):
    expected = EXPECTED["runs"][name]
    outcome = forcefield.train(f"{name}.yaml", resume=True)
    log = log_of(copy / name)
    assert (int(log[-1]["epoch"]), int(log[-1]["steps"])) == (expected["epochs"], expected["steps"])
    held_out = safetensors.numpy.load_file(copy / name / "state.safetensors")["held_out"]
    assert held_out.tolist() == expected["validation_frames"]
    curve = [float(row["validation_forces_rmse"]) for row in log]
    np.testing.assert_allclose(curve, expected["validation_forces_rmse_by_epoch"], rtol=0.02)
    errors = {name: each["forces"]["rmse"] for name, each in outcome.errors.items()}
    assert errors == pytest.approx(expected["forces_rmse"], rel=0.02)


@pytest.mark.parametrize(("store", "source"), [("mixed", "mixed"), ("ethanol", "more_ethanol")])
def test_a_store_holds_the_frames_of_its_source(store, source):
    stored = forcefield.data.read(RELEASE / f"{store}.store")
    for frame, original in zip(stored, forcefield.data.read(RELEASE / f"data/{source}.xyz"), strict=True):
        np.testing.assert_equal(vars(frame) | {"origin": ""}, vars(original) | {"origin": ""})


def test_a_learning_folder_goes_on_and_keeps_its_labels(copy):
    before = [ase.io.read(path) for path in sorted(copy.glob("learn/round-*/label-*.xyz"))]
    start = ase.io.read("data/cluster.xyz")
    outcome = forcefield.learn(start, EMT(), "learn", 300, 13, minutes=0.01, tolerance=0, preset="fast")
    assert (len(before), outcome.labels, outcome.failures) == (9, 12, 1)
    energies = [each.get_potential_energy() for each in ase.io.read(outcome.labels_path, ":9")]
    assert energies == [each.get_potential_energy() for each in before]


def test_a_run_resumes_although_its_data_now_read_differently(copy, caplog):
    images = ase.io.read("data/ethanol.xyz", ":")
    for each in images:
        each.info["forces_unit"] = "Hartree/Bohr"
        each.set_initial_charges(np.eye(len(each))[0])
    ase.io.write("data/ethanol.xyz", images)
    for _ in range(2):  # the second time from the present format
        errors = forcefield.train("run.yaml", resume=True).errors
        expected = EXPECTED["runs"]["run"]["forces_rmse"]["validation"]
        assert errors["validation"]["forces"]["rmse"] == pytest.approx(expected, rel=0.02)
    assert "began without 'forces_unit'" in caplog.text


def gives_methanol(model):
    ((_, result),) = forcefield.load(model).predict([molecule("CH3OH")])
    return result.energy is not None


@pytest.mark.parametrize("shift", [0, -30])
def test_fine_tuning_keeps_the_free_atoms_only_at_their_level_of_theory(copy, shift):
    images = [
        relabelled(each, energy=each.get_potential_energy() + shift, forces=each.get_forces())
        for each in ase.io.read("data/more_ethanol.xyz", ":")
    ]
    training = {"start_from": "models/molecule.safetensors", "epochs": 1}
    outcome = forcefield.train({"data": {"train": images}, "training": training, "output": "tuned"})
    assert gives_methanol(outcome.model_path) == (shift == 0)


@pytest.mark.parametrize("has_parent", [True, False])
def test_a_resumed_run_claims_only_the_energies_that_it_can_vouch_for(copy, has_parent):
    if not has_parent:  # which alone tells whether the level of theory has changed
        (copy / "models/molecule.safetensors").unlink()
    assert gives_methanol(forcefield.train("tuning.yaml", resume=True).model_path) == has_parent


def test_oxygen_as_ase_builds_it_keeps_its_energy():
    calculator = forcefield.Calculator(RELEASE / "models/molecule.safetensors", max_uncertainty=None)
    oxygen = molecule("O2")
    assert calculator.get_potential_energy(oxygen) == calculator.get_potential_energy(
        Atoms("O2", oxygen.positions)
    )
    with pytest.raises(ValueError, match="multiplicity is 3, but"):
        calculator.get_potential_energy(molecule("O2", info={"spin": 3}))
    with pytest.raises(ValueError, match="multiplicity is 3 by its initial_magmoms"):
        calculator.get_potential_energy(molecule("CH2_s3B1d"))
