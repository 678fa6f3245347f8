"""Weights and fixed atoms, from a file to the model and its errors."""

import dataclasses

import ase.io
import numpy as np
import pytest
import torch
from ase.constraints import FixCartesian

import forcefield
from forcefield.analysis.breakdown import Breakdown
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_frames
from forcefield.data.settings import DataSettings, Source
from forcefield.errors import InputError
from forcefield.model.fitting.calibration import calibrate
from forcefield.model.fitting.statistics import measure_statistics
from forcefield.training.runtime.fingerprints import DataRecord, Fingerprint, Fingerprinter
from forcefield.training.settings import TrainingSettings
from tests.support import SAMPLES, TINY_MODEL, random_potential, relabelled, sample
from tests.training.test_loss import ONLY, loss_and_gradient


@pytest.fixture(scope="module")
def crystals():
    return forcefield.data.read(SAMPLES / "crystal_test.xyz")[:3]


@pytest.fixture(scope="module")
def potential(crystals):
    return random_potential(crystals, **TINY_MODEL)


@pytest.fixture(scope="module")
def fixed(crystals):
    """Half of the atoms are fixed, and one more along z."""
    movable = np.ones((16, 3), bool)
    movable[:8] = movable[8, 2] = False
    frames = [
        dataclasses.replace(each, forces=each.forces * movable, arrays={"move_mask": movable})
        for each in crystals
    ]
    return frames, movable


@pytest.mark.parametrize("label", ONLY)
def test_a_weight_multiplies_its_own_term(potential, crystals, label):
    weighted = [dataclasses.replace(each, info={f"config_{label}_weight": 3}) for each in crystals]
    terms = {name: loss_and_gradient(potential, crystals, each)[0].item() for name, each in ONLY.items()}
    settings = TrainingSettings(energy_weight=1, forces_weight=1, stress_weight=1)
    found = loss_and_gradient(potential, weighted, settings)[0].item()
    assert found == pytest.approx(sum(terms.values()) + 2 * terms[label])


def test_the_force_term_is_a_weighted_mean_over_labelled_atoms(potential, crystals):
    weights = np.arange(16.0) % 4
    frames = [dataclasses.replace(each, arrays={"weight": weights}) for each in crystals]
    errors = [
        np.linalg.norm(result.forces - each.forces, axis=1) for each, result in potential.predict(frames)
    ]
    loss = loss_and_gradient(potential, frames, ONLY["forces"])[0].item()
    assert loss * potential.statistics.force_scale == pytest.approx(np.sum(errors * weights) / (3 * 12))


def test_zeros_on_fixed_atoms_count_nowhere(potential, fixed):
    frames, movable = fixed
    predictions = list(potential.predict(frames))
    errors = np.array([result.forces - each.forces for each, result in predictions]) * movable
    loss, gradient = loss_and_gradient(potential, frames, ONLY["forces"])
    assert loss.item() * potential.statistics.force_scale == pytest.approx(
        np.linalg.norm(errors, axis=2).sum() / 24
    )
    assert torch.isfinite(gradient).all()

    breakdown = Breakdown(potential, predictions)
    rmse = 1000 * np.sqrt(np.mean(errors[:, movable] ** 2))
    assert breakdown.total.errors()["forces"]["rmse"] == pytest.approx(rmse)
    assert np.mean([each.forces**2 for each in breakdown.worst_frames()]) == pytest.approx(rmse**2)
    assert sum(each.atoms for each in breakdown.by_element().values()) == 24
    own = errors[:, movable & (frames[0].numbers == 6)[:, None]]
    assert breakdown.by_element()["C"].mae == pytest.approx(1000 * np.abs(own).mean())

    scale = np.sqrt(np.mean([each.forces[movable] ** 2 for each in frames]))
    assert measure_statistics(frames, frames, potential.cutoff).force_scale == pytest.approx(scale)


def test_placeholders_do_not_widen_the_uncertainty(crystals, fixed):
    potential, movable, scales = random_potential(crystals, **TINY_MODEL), fixed[1], []
    for placeholder in (0.0, 1e3):
        frames = [
            dataclasses.replace(
                each, forces=np.where(movable, each.forces, placeholder), arrays={"weight": movable}
            )
            for each in crystals
        ]
        examples = [*map(potential.prepare, frames)]
        calibrate(potential, examples, examples)
        scales.append(potential.uncertainty.scales)
    np.testing.assert_array_equal(*scales)


def fingerprint(path, atoms, earlier=None):
    ase.io.write(path, atoms)
    record = earlier and DataRecord({"data.train": [earlier]}, np.arange(0))
    settings = DataSettings([Source(path, ReadOptions())], 0.1, {}, [], {}, "stop", ReadOptions())
    fingerprinter = Fingerprinter(settings, record, ())
    source = Source(path, ReadOptions(), is_of_version_1=fingerprinter.is_of_version_1)
    list(fingerprinter.watch("data.train", source, iter_frames(source)))
    return fingerprinter.files["data.train"][0]


def molecule():
    atoms = sample("ethanol_test")
    atoms = relabelled(atoms, energy=-1.0, forces=atoms.get_forces() * [1, 1, 0])
    atoms.info["dipole"] = np.ones(3)
    return atoms


@pytest.mark.parametrize(
    "change",
    [
        lambda atoms: atoms.set_constraint(FixCartesian([0], [False, False, True])),
        lambda atoms: atoms.new_array("weight", np.arange(9.0)),
        lambda atoms: atoms.info.update(config_energy_weight=2),
        lambda atoms: atoms.info.update(config_forces_weight=0, energy_weight=0, dipole_weight=0),
        lambda atoms: atoms.set_initial_charges(np.eye(9)[0]),
    ],
)
def test_a_changed_weight_is_a_change_of_the_data_unless_the_run_knew_no_weights(tmp_path, change):
    path, atoms = tmp_path / "a.xyz", molecule()
    plain = fingerprint(path, atoms)
    change(atoms)
    with pytest.raises(InputError, match="have changed"):
        fingerprint(path, atoms, plain)
    upgraded = fingerprint(path, atoms, Fingerprint(plain.name, plain.frames, plain.digest, False))
    assert fingerprint(path, atoms, upgraded) == upgraded
    atoms.positions[0] += 0.1
    with pytest.raises(InputError, match="have changed"):
        fingerprint(path, atoms, Fingerprint(plain.name, plain.frames, plain.digest, False))
