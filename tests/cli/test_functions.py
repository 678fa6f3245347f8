"""Each command's function in `forcefield`, on atoms and a potential, against the command on files."""

import inspect
import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.constraints import FixAtoms

import forcefield
from forcefield.cli.commands import COMMANDS
from forcefield.cli.parsing import READER
from forcefield.learning.config import arguments_of
from tests.support import python, sample


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(frames):
    """As in.xyz holds them."""
    ase.io.write("in.xyz", frames)
    return ase.io.read("in.xyz", ":")


def test_a_bare_import_needs_no_torch_and_reaches_every_name():
    script = """
import sys, forcefield
assert "torch" not in sys.modules
forcefield.data.read, forcefield.training.train, forcefield.integrations.lammps.attach
forcefield.integrations.openmm.create_force, forcefield.integrations.ipi.serve
assert forcefield.Frame is forcefield.data.Frame and issubclass(forcefield.InputError, ValueError)
assert all(getattr(forcefield, name) for name in forcefield.__all__)
"""
    finished = python("-c", script)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_a_keyword_of_the_function(name):
    functions = [getattr(forcefield, name), *[forcefield.integrations.lammps.attach] * (name == "lammps")]
    functions += [arguments_of] * (name == "learn")  # whose config holds the function's keywords
    keywords = {keyword for each in functions for keyword in inspect.signature(each).parameters}
    flags = COMMANDS[name].arguments.keys() - READER - {"--json"}
    assert {each.removeprefix("--").replace("-", "_") for each in flags} <= keywords


def test_predict_gives_what_the_command_writes_and_leaves_its_input(command, crystal_model):
    frames = saved(sample("crystal_test", ":3"))
    assert command("predict", "--model", crystal_model, "in.xyz", "--uncertainty", "--output=out.xyz")[0] == 0
    potential = forcefield.load(crystal_model)
    found = forcefield.predict(potential, frames, uncertainty=True)
    for ours, theirs in zip(found, ase.io.read("out.xyz", ":"), strict=True):
        for name, value in theirs.calc.results.items():
            np.testing.assert_allclose(ours.calc.get_property(name, ours), value, rtol=0, atol=1e-10)
        assert ours.info.keys() == theirs.info.keys() and ours.arrays.keys() == theirs.arrays.keys()
        for name in ("REF_forces", "force_uncertainty"):
            np.testing.assert_allclose(ours.arrays[name], theirs.arrays[name], atol=1e-10)
        assert ours.info["REF_energy"] == theirs.info["REF_energy"]
        np.testing.assert_allclose(ours.info["REF_stress"].ravel(), theirs.info["REF_stress"])
        ours.positions += 1
        ours.arrays["REF_forces"] += 1
    for given, stored in zip(frames, ase.io.read("in.xyz", ":"), strict=True):
        assert given == stored and given.arrays.keys() == stored.arrays.keys()
        assert given.info.keys() == stored.info.keys() and (given.get_forces() == stored.get_forces()).all()
    assert all(each.requires_grad for each in potential.parameters())

    assert forcefield.predict(potential, frames, output="again.xyz", uncertainty=True) is None
    again = zip(ase.io.read("again.xyz", ":"), ase.io.read("out.xyz", ":"), strict=True)
    assert all((ours.get_forces() == theirs.get_forces()).all() for ours, theirs in again)


def test_predict_is_batched(molecule_model, monkeypatch):
    real, calls = forcefield.Potential.evaluate, []
    monkeypatch.setattr(forcefield.Potential, "evaluate", lambda *given: calls.append(1) or real(*given))
    assert len(forcefield.predict(molecule_model, sample("ethanol_test", ":40"))) == 40 and len(calls) == 1


def test_no_leftover_alters_a_prediction(polar_molecule_model):
    atoms = sample("ethanol_test").copy()
    expected = forcefield.Calculator(polar_molecule_model).get_forces(atoms)
    atoms.constraints = [FixAtoms([0, 1])]
    atoms.info["dipole"] = np.ones(3)
    atoms.arrays |= {"move_mask": np.arange(9) > 1, "energies": np.ones(9), "force_uncertainty": np.ones(9)}
    (found,) = forcefield.predict(polar_molecule_model, atoms, uncertainty=False)
    ase.io.write("out.xyz", found)
    for each in (found, ase.io.read("out.xyz")):
        np.testing.assert_allclose(each.get_forces(), expected, atol=1e-5)
        assert (each.info["REF_dipole"] == 1).all() and each.get_charges().sum() == pytest.approx(0, abs=1e-5)
        assert "force_uncertainty" not in each.arrays and (each.arrays["input_energies"] == 1).all()


def test_evaluate_and_info_give_what_the_commands_print(command, crystal_model):
    frames, potential = saved(sample("crystal_test", ":4")), forcefield.load(crystal_model)
    printed = json.loads(command("evaluate", "--model", crystal_model, "in.xyz", "--json")[1])
    assert forcefield.evaluate(crystal_model, "in.*") == printed
    assert [*forcefield.evaluate(potential, frames).values()] == [printed["in.xyz"]]
    assert forcefield.info(crystal_model) == json.loads(command("info", crystal_model, "--json")[1])


def test_assess_gives_what_the_command_prints_and_writes_only_if_asked(command, molecule_model):
    frames = saved(sample("ethanol_test"))
    found = forcefield.assess(forcefield.load(molecule_model), frames, temperature=15000, seconds=0)
    assert (
        not found.fit
        and len(found.offending) == len(found.reasons)
        and [*Path().iterdir()] == [Path("in.xyz")]
    )
    status, output, _ = command(
        "assess", "--model", molecule_model, "in.xyz", "--temperature=15000", "--seconds=0"
    )
    assert status == 1 and output.split("K.\n")[1] == f"{found}\n".split("K.\n")[1]
    assert len(ase.io.read("offending.xyz", ":")) == len(found.offending)


def test_select_gives_what_the_command_writes_and_writes_only_if_asked(command, molecule_model):
    frames = saved(sample("ethanol_test", ":12"))
    picks = forcefield.select(forcefield.load(molecule_model), frames, count=3)
    assert [*Path().iterdir()] == [Path("in.xyz")] and all(each.calc is None for each in picks)
    assert command("select", "--model", molecule_model, "in.xyz", "--count=3", "--output=out.xyz")[0] == 0
    for ours, theirs in zip(picks, ase.io.read("out.xyz", ":"), strict=True):
        np.testing.assert_allclose(ours.positions, theirs.positions)
        assert ours == frames[int(ours.info["picked_from"].split()[-1])]
        np.testing.assert_allclose(ours.arrays["force_uncertainty"], theirs.arrays["force_uncertainty"])


def test_a_users_network_is_predicted_with_and_evaluated(tmp_path):
    frames, network = sample("ethanol_test", ":8"), forcefield.ExampleNetwork(channels=6, layers=1)
    config = {"data": {"train": frames}, "training": {"epochs": 1}, "output": "run"}
    potential = forcefield.load(forcefield.train(config, network=network).model_path, network)
    forces = np.array([each.get_forces() for each in forcefield.predict(potential, frames)])
    np.testing.assert_allclose(forces[0], forcefield.Calculator(potential).get_forces(frames[0]), atol=1e-5)
    (errors,) = forcefield.evaluate(potential, frames, report="page.html").values()
    labels = [each.get_forces() for each in frames]
    assert errors["forces"]["mae"] == pytest.approx(1000 * np.abs(forces - labels).mean())
    assert "Worst frames" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("name", "mistake", "message"),
    [
        ("predict", {"uncertanity": True}, "Did you mean 'uncertainty'"),
        ("predict", {"energy_kye": "E"}, "Did you mean 'energy_key'"),
        ("predict", {"uncertainty": "no"}, "^uncertainty must"),
        ("predict", {"output": 3}, "^output must"),
        ("predict", {"model": 3}, "^model must"),
        ("predict", {"data": 3}, "^`data` must"),
        ("evaluate", {"reprot": "a.html"}, "Did you mean 'report'"),
        ("evaluate", {"report": True}, "^report must"),
        ("assess", {"temprature": 300}, "Did you mean 'temperature'"),
        ("assess", {"temperature": "hot"}, "^temperature must"),
        ("select", {"count": 1, "max_uncertainy": 1}, "Did you mean 'max_uncertainty'"),
        ("select", {"count": 1.5}, "^count must"),
        ("ipi", {"address": "a", "dtpye": "float64"}, "Did you mean 'dtype'"),
        ("lammps", {"chrage": 1}, "Did you mean 'charge'"),
        ("lammps", {"input": 3}, "^input must"),
        ("lammps", {"var": "T 300"}, "^var must"),
    ],
)
def test_a_mistake_is_named(molecule_model, name, mistake, message):
    given = {"input": __file__} if name == "lammps" else {"data": sample("ethanol_test")}
    with pytest.raises(forcefield.InputError, match=message):
        getattr(forcefield, name)(**{"model": molecule_model} | given | mistake)


def test_paths_may_begin_at_home_and_folders_are_made(molecule_model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    forcefield.load(molecule_model).save("~/new/model.safetensors")
    forcefield.convert(sample("ethanol_test"), "~/a.xyz")
    forcefield.predict("~/new/model.safetensors", "~/a.xyz", "~/b.xyz")
    assert [each.name for each in tmp_path.iterdir()] == ["home"]
    assert {each.name for each in (tmp_path / "home").iterdir()} == {"new", "a.xyz", "b.xyz"}
    with pytest.raises(ValueError, match="also an input"):
        forcefield.convert("~/a.xyz", "~/a.xyz")
    with pytest.raises(ValueError, match="output must be a path"):
        forcefield.convert("~/a.xyz", None)
    with pytest.raises(ValueError, match=r"a\.xyz/model\.safetensors cannot be written"):
        forcefield.load(molecule_model).save("~/a.xyz/model.safetensors")
