import io
import json

import ase.io
import numpy as np
import pytest

import forcefield
from tests.support import ROOT, SAMPLES, python, sample, tiny_config


def test_the_scripts_train_and_predict(tmp_path):
    config = tiny_config(tmp_path, sample("crystal_test", ":"))
    trained = python(
        ROOT / "scripts/train.py", "training.epochs=1", "--config", config, "output=here", cwd=tmp_path
    )
    assert trained.returncode == 0, trained.stderr
    assert "RMSE" in trained.stdout and "stress" in trained.stdout and "100%" in trained.stderr
    predicted = python(
        ROOT / "scripts/predict.py", "--model", "here/model.safetensors", "frames.xyz", cwd=tmp_path
    )
    assert predicted.returncode == 0, predicted.stderr
    assert len(ase.io.read(io.StringIO(predicted.stdout), ":", format="extxyz")) == 30


def test_predictions_are_the_calculators_and_labels_survive(command, crystal_model, tmp_path):
    frames = sample("crystal_test", ":3")
    ase.io.write(tmp_path / "labelled.xyz", frames)
    cluster = frames[0][:5]
    cluster.pbc = False
    ase.io.write(tmp_path / "bare.traj", cluster)
    inputs = [tmp_path / "labelled.xyz", tmp_path / "bare.traj"]
    inputs.append("--relative-energies")  # for the cluster
    assert command("predict", "--model", crystal_model, *inputs, "--output", tmp_path / "out.xyz")[:2] == (
        0,
        "",
    )

    written = ase.io.read(tmp_path / "out.xyz", ":")
    calculator = forcefield.Calculator(crystal_model, relative_energies=True, max_uncertainty=None)
    for found, given in zip(written, [*frames, cluster], strict=True):
        assert found.get_potential_energy() == pytest.approx(calculator.get_potential_energy(given), abs=1e-6)
        np.testing.assert_allclose(found.get_forces(), calculator.get_forces(given), atol=1e-6)
    np.testing.assert_allclose(written[1].get_stress(), calculator.get_stress(frames[1]), atol=1e-8)
    assert written[1].info["REF_energy"] == frames[1].get_potential_energy()
    np.testing.assert_allclose(written[1].arrays["REF_forces"], frames[1].get_forces())
    assert "stress" not in written[3].calc.results


def test_evaluate_gives_the_errors_that_ase_would(command, crystal_model):
    path, calculator = SAMPLES / "crystal_test.xyz", forcefield.Calculator(crystal_model)
    status, output, _ = command("evaluate", "--model", crystal_model, path, "--json")
    errors, frames = json.loads(output)[str(path)], sample("crystal_test", ":")
    for name in ("energy", "forces", "stress"):
        differences = 1000 * np.array(
            [calculator.get_property(name, each) - each.calc.results[name] for each in frames]
        )
        assert errors[name]["mae"] == pytest.approx(np.abs(differences).mean(), rel=1e-4)
        assert errors[name]["rmse"] == pytest.approx(np.sqrt(np.square(differences).mean()), rel=1e-4)
    assert (status, errors["frames"]) == (0, 30)
    assert errors["energy_per_atom"]["mae"] == pytest.approx(errors["energy"]["mae"] / 16)
    assert f"{errors['forces']['rmse']:.2f}" in command("evaluate", "--model", crystal_model, path)[1]


def test_reader_flags_reach_the_reader(command, molecule_model, tmp_path):
    def force_error(*flags):
        output = command(
            "evaluate", "--model", molecule_model, SAMPLES / "ethanol_test.xyz", "--json", *flags
        )[1]
        return next(iter(json.loads(output).values()))["forces"]["mae"]

    assert force_error("--gradients") > 10 * force_error()
    config = tiny_config(tmp_path, sample("ethanol_test", ":3"))
    status, _, messages = command("train", "--config", config, "--energy-key", "nonsense")
    assert status == 2 and "nonsense" in messages


def test_predictions_are_never_taken_for_labels(command, crystal_model, tmp_path):
    frames = sample("crystal_test", ":2")
    for each in frames:
        del each.calc.results["stress"]
    ase.io.write(tmp_path / "0.xyz", frames)
    for number in (1, 2):
        paths = [tmp_path / f"{number - 1}.xyz", "--output", tmp_path / f"{number}.xyz"]
        assert command("predict", "--model", crystal_model, *paths)[0] == 0
    evaluate = ["evaluate", "--model", crystal_model, "--json"]
    status, _, messages = command(*evaluate, tmp_path / "1.xyz")
    assert status == 2 and "--energy-key REF_energy" in messages
    (expected,) = json.loads(command(*evaluate, tmp_path / "0.xyz")[1]).values()
    for name in ("1.xyz", "2.xyz"):
        _, output, messages = command(*evaluate, tmp_path / name, "--energy-key", "REF_energy")
        (errors,) = json.loads(output).values()
        assert "stress" not in errors and errors["forces"] == pytest.approx(expected["forces"])
        assert "stress' is not used" in messages


def test_info_describes_the_model(command, molecule_model):
    facts = json.loads(command("info", molecule_model, "--json")[1])
    assert (facts["elements"], facts["cutoff"], facts["units"]["energy"]) == (["H", "C", "O"], 5.0, "eV")
    assert facts["parameters"] == sum(each.numel() for each in forcefield.load(molecule_model).parameters())
    text = command("info", molecule_model)[1]
    assert all(part in text for part in ("H, C, O", "5 Å", "ethanol_train.xyz", "validation"))


def test_a_failed_prediction_names_the_frame_and_keeps_the_old_output(command, molecule_model, tmp_path):
    ase.io.write(tmp_path / "mixed.xyz", [sample("ethanol_test"), sample("crystal_test")])
    output = tmp_path / "out.xyz"
    output.write_text("earlier")
    status, _, messages = command(
        "predict", "--model", molecule_model, tmp_path / "mixed.xyz", "--output", output
    )
    assert status == 2 and "mixed.xyz, frame 1: atom 0 is Si" in messages
    assert output.read_text() == "earlier"


def test_an_input_is_never_overwritten(command, molecule_model, tmp_path):
    ase.io.write(tmp_path / "in.xyz", sample("ethanol_test"))
    status, _, messages = command(
        "predict", "--model", molecule_model, tmp_path / "in.xyz", "--output", tmp_path / "in.xyz"
    )
    assert status == 2 and "also an input" in messages


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--help"], 0, "evaluate"),
        (["predict", "--help"], 0, "--energy-unit"),
        ([], 2, "COMMAND"),
        (["train", "--config", "absent.yaml"], 2, "absent.yaml cannot be read"),
        (
            ["train", "--config", "configs/demo.yaml", "training.minuts=1"],
            2,
            "Did you mean 'training.minutes'",
        ),
        (["train", "--config", "configs/demo.yaml", "--overwite"], 2, "Did you mean '--overwrite'"),
    ],
)
def test_help_and_mistakes_need_no_torch(arguments, status, message):
    script = "import sys; sys.modules['torch'] = None; from forcefield.cli import main; sys.exit(main())"
    finished = python("-c", script, *arguments, cwd=ROOT)
    assert finished.returncode == status and message in finished.stdout + finished.stderr
    assert "Traceback" not in finished.stderr
