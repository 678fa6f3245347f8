import copy
import itertools

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet
from scipy.stats import spearmanr

import forcefield
from forcefield.data import read
from forcefield.errors import InputError
from forcefield.model import files as modelfile
from forcefield.model.evaluator import Evaluator
from forcefield.model.fitting.calibration import calibrate
from tests.support import SAMPLES, relabelled, sample, tiny_config


def uncertainty(calculator, atoms):
    return calculator.get_property("force_uncertainty", atoms)


@pytest.mark.parametrize(("model", "name"), [("molecule_model", "ethanol"), ("crystal_model", "crystal")])
def test_as_training_leaves_it_it_covers_and_ranks_the_errors_of_other_frames(request, model, name):
    potential = forcefield.load(request.getfixturevalue(model))
    pairs = [*potential.predict(read(SAMPLES / f"{name}_test.xyz"), uncertainty=True)]
    errors = np.concatenate([found.forces - frame.forces for frame, found in pairs])
    guesses = np.concatenate([found.force_uncertainty for _, found in pairs])
    assert spearmanr(guesses, np.linalg.norm(errors, axis=1))[0] > 0.5
    assert 0.85 < np.mean(np.abs(errors) < 1.645 * guesses[:, None]) < 0.95
    scores = np.array([abs(found.energy - frame.energy) / found.energy_uncertainty for frame, found in pairs])
    assert np.mean(scores < 1.645) > 0.8 and np.mean(scores < 0.4) < 0.7


@pytest.mark.parametrize(("model", "name"), [("molecule_model", "ethanol"), ("crystal_model", "crystal")])
def test_its_mean_coverage_over_several_calibrations_is_nine_tenths(request, model, name):
    """One small set calibrates only to a few percent."""
    potential, coverages = forcefield.load(request.getfixturevalue(model)), []
    training, others = (
        [*map(potential.prepare, read(SAMPLES / f"{name}_{part}.xyz"))] for part in ("train", "test")
    )
    for fold in range(3):
        calibrate(potential, training, [each for at, each in enumerate(others) if at % 3 != fold])
        for frame, found in potential.predict_prepared(others[fold::3], ["force_uncertainty"]):
            coverages.append(np.abs(found.forces - frame.forces) < 1.645 * found.force_uncertainty[:, None])
    assert 0.87 < np.concatenate(coverages).mean() < 0.93


def test_a_lone_atom_that_feels_distant_charges_does_not_spoil_the_calibration(polar_molecule_model):
    potential, frames = forcefield.load(polar_molecule_model), []
    for each in sample("ethanol_test", ":20"):
        atoms = each + Atoms("O", [each.positions.mean(axis=0) + np.array([8, 0, 0])])
        atoms.info["charge"] = 1
        frames.append(relabelled(atoms, forces=np.vstack([each.get_forces(), [0.02, 0, 0]])))
    graphs, potential.uncertainty = [*map(potential.prepare, read(frames))], None
    calibrate(potential, graphs[:15], graphs[15:])
    assert all(np.isfinite(each).all() for each in vars(potential.uncertainty).values())


def test_it_is_invariant_and_local(molecule_model):
    calculator, atoms = forcefield.Calculator(molecule_model, dtype="float64"), sample("ethanol_test")
    expected, other = uncertainty(calculator, atoms), atoms[::-1]
    other.rotate(70, (1, 2, 3))
    other.positions += 30
    found = uncertainty(calculator, other + atoms + Atoms("H", [[-50, 0, 0]]))
    np.testing.assert_allclose(found, [*expected[::-1], *expected, 0], rtol=1e-5)


@pytest.mark.parametrize("length", [0.5, 2.0])
def test_it_points_to_a_crushed_or_a_torn_bond(molecule_model, length):
    calculator, atoms = forcefield.Calculator(molecule_model), sample("ethanol_test")
    usual, (oxygen,) = uncertainty(calculator, atoms), np.flatnonzero(atoms.numbers == 8)
    hydrogen = np.argsort(atoms.get_distances(oxygen, range(len(atoms))))[1]
    atoms.set_distance(oxygen, hydrogen, length, fix=0)
    found = uncertainty(calculator, atoms)
    assert found.argmax() in (oxygen, hydrogen) and found.max() > 10 * usual.max()


def test_it_is_computed_only_while_it_is_asked_for_and_then_in_one_pass(molecule_model, monkeypatch):
    passes, real = [], Evaluator.__call__
    monkeypatch.setattr(
        Evaluator,
        "__call__",
        lambda *given: passes.append("force_uncertainty" in given[2]) or real(*given),
    )
    calculator = forcefield.Calculator(molecule_model, max_uncertainty=None)
    frames = sample("ethanol_test", ":6")
    for atoms, asks in zip(frames, [0, 1, 1, 1, 0, 0], strict=True):
        forces = calculator.get_forces(atoms)
        if asks:
            uncertainty(calculator, atoms)
            np.testing.assert_allclose(calculator.get_forces(atoms), forces, atol=1e-5)
    assert passes == [False, False, True, True, True, True, False]


def test_dynamics_stop_at_the_threshold_with_the_frame(molecule_model):
    atoms = sample("ethanol_test")
    limit = 5 * uncertainty(forcefield.Calculator(molecule_model), atoms).max()
    atoms.calc = forcefield.Calculator(molecule_model, max_uncertainty=limit)
    atoms.set_velocities([[0, 0, 0]] * 8 + [[0, 3, 0]])
    dynamics = VelocityVerlet(atoms, 0.2 * units.fs)
    with pytest.raises(
        forcefield.UncertaintyError, match=r"^The force on atom \d \(.\) is uncertain"
    ) as caught:
        dynamics.run(500)
    error = copy.deepcopy(caught.value)
    assert dynamics.nsteps > 0 and error.atoms == atoms and error.uncertainty.max() > limit
    with pytest.raises(forcefield.UncertaintyError):
        atoms.get_potential_energy()


def test_predict_writes_it_unasked_and_marks_and_counts_what_would_be_stopped(
    command, molecule_model, tmp_path
):
    frames = sample("ethanol_test", ":3")
    frames[1].numbers = np.sort(frames[1].numbers)
    frames[1].positions *= 1.3
    ase.io.write(source := tmp_path / "in.xyz", frames)

    def predicted(*options):
        status, _, messages = command("predict", "--model", molecule_model, source, "--output", out, *options)
        assert status == 0
        return ase.io.read(out, ":"), messages

    out, calculator = tmp_path / "out.xyz", forcefield.Calculator(molecule_model)
    written, messages = predicted()
    assert [each.info["too_uncertain"] for each in written] == [False, True, False]
    assert "1 of 3 frame(s) are marked too_uncertain" in messages and "in.xyz, frame 1" in messages
    for each in written:
        np.testing.assert_allclose(each.arrays["force_uncertainty"], uncertainty(calculator, each), rtol=1e-3)
        expected = calculator.get_property("energy_uncertainty", each)
        assert each.info["energy_uncertainty"] == pytest.approx(expected, rel=1e-3)
    assert "3 of 3" in predicted("--max-uncertainty", "1e-4")[1]
    assert "too_uncertain" not in predicted("--max-uncertainty", "none")[0][1].info
    status, _, message = command("predict", "--model", molecule_model, source, "--max-uncertainty", "low")
    assert status == 2 and "--max-uncertainty must be" in message
    assert len(ase.io.read(out, ":")) == 3


def test_a_model_without_forces_in_its_data_says_so(tmp_path, caplog):
    frames = [relabelled(each, energy=each.get_potential_energy()) for each in sample("ethanol_test", ":8")]
    path = forcefield.train(tiny_config(tmp_path, frames)).model_path
    for ask in (
        lambda: uncertainty(forcefield.Calculator(path), frames[0]),
        lambda: forcefield.Calculator(path, max_uncertainty=1),
    ):
        with pytest.raises(InputError, match="has no uncertainty"):
            ask()
    caplog.clear()
    calculator = forcefield.Calculator(path)
    assert all(np.isfinite(calculator.get_forces(each)).all() for each in frames)
    assert caplog.text.count("has no uncertainty") == 1
    assert "force_uncertainty" not in forcefield.predict(path, frames)[0].arrays


def test_a_posterior_of_the_wrong_size_is_refused(molecule_model, tmp_path):
    header, arrays = modelfile.FORMAT.read(molecule_model)
    for name, path in zip(["scales", "whitening"], itertools.repeat(tmp_path / "model.safetensors")):
        changed = arrays | {f"uncertainty.{name}": arrays[f"uncertainty.{name}"][1:]}
        modelfile.FORMAT.write(path, modelfile.Contents(header, changed))
        with pytest.raises(InputError, match="do not fit"):
            forcefield.load(path)
