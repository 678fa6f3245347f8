import dataclasses

import numpy as np
import pytest
import torch

import forcefield
from forcefield.analysis.metrics import measure_errors
from forcefield.model.fitting.fused_loss import FusedLoss
from forcefield.training.loss import Objective
from forcefield.training.settings import TrainingSettings
from ops.forms.cpu import tiling
from tests.support import SAMPLES, TINY_MODEL, random_potential

ONLY = {
    label: TrainingSettings(
        **{f"{each}_weight": float(each == label) for each in ("energy", "forces", "stress")}
    )
    for label in ("energy", "forces", "stress")
}


@pytest.fixture(scope="module")
def frames():
    return forcefield.data.read(SAMPLES / "crystal_test.xyz")[:4]


@pytest.fixture(scope="module")
def potential(frames):
    return random_potential(frames, **TINY_MODEL)


def loss_and_gradient(potential, frames, settings):
    examples = [*map(potential.prepare, frames)]
    objective = Objective(potential, settings.loss_weights, examples, np.float64)
    targets = [*map(objective.target, examples)]
    batch = objective.batch(targets, objective.totals(targets))
    loss = batch.losses(potential.without_offsets(batch.inputs))[0]
    return loss, torch.cat([each.flatten() for each in torch.autograd.grad(loss, [*potential.parameters()])])


def test_each_term_is_the_documented_mean(potential, frames):
    found = list(potential.predict(frames))
    expected = {
        "energy": np.mean([abs(result.energy - frame.energy) / 4 for frame, result in found]),
        "forces": np.mean([np.linalg.norm(result.forces - frame.forces, axis=1) for frame, result in found]),
        "stress": np.mean(
            [
                np.linalg.norm(result.stress - frame.stress) * abs(np.linalg.det(frame.cell)) / 4
                for frame, result in found
            ]
        ),
    }
    for label, settings in ONLY.items():
        loss = loss_and_gradient(potential, frames, settings)[0].item()
        assert loss == pytest.approx(expected[label] / potential.statistics.force_scale, rel=1e-9)


@pytest.mark.parametrize("label", ONLY)
def test_a_frame_without_a_label_leaves_its_loss_and_metric_to_the_others(potential, frames, label):
    gapped = [frames[0], dataclasses.replace(frames[3], **{label: None}), *frames[1:3]]
    torch.testing.assert_close(
        *(loss_and_gradient(potential, each, ONLY[label]) for each in (gapped, frames[:3]))
    )
    with_gap, without = (measure_errors(potential.predict(each))[label] for each in (gapped, frames[:3]))
    assert with_gap == pytest.approx(without)


@pytest.mark.parametrize("label", ONLY)
def test_a_frame_of_weight_zero_gives_no_gradient(potential, frames, label):
    muted = [*frames[:3], dataclasses.replace(frames[3], weight=0.0)]
    torch.testing.assert_close(
        *(loss_and_gradient(potential, each, ONLY[label]) for each in (muted, frames[:3]))
    )


def test_a_weight_of_two_counts_a_frame_twice(potential, frames):
    weighted, repeated = [dataclasses.replace(frames[0], weight=2.0), frames[1]], [frames[0], *frames[:2]]
    torch.testing.assert_close(
        *(loss_and_gradient(potential, each, TrainingSettings()) for each in (weighted, repeated))
    )


@pytest.mark.parametrize("threads", [2, 3], indirect=True)
def test_several_threads_give_one_threads_gradient(frames, threads):
    molecules = forcefield.data.read(SAMPLES / "ethanol_test.xyz")[:2]
    uneven = [*frames[:2], dataclasses.replace(frames[2], forces=None), *molecules]
    potential = random_potential(uneven, **TINY_MODEL)
    found = loss_and_gradient(potential, uneven, TrainingSettings())
    assert torch.equal(loss_and_gradient(potential, uneven, TrainingSettings())[1], found[1])
    torch.set_num_threads(1)
    torch.testing.assert_close(found, loss_and_gradient(potential, uneven, TrainingSettings()))


@pytest.mark.parametrize("threads", [1, 3], indirect=True)
@pytest.mark.parametrize("case", ["plain", "no stress", "dispersion", "large", "states"])
def test_the_fused_loss_has_the_value_and_the_gradient_of_autograd(frames, case, threads, monkeypatch):
    """With a molecule, a missing label, weights, and a frame whose errors are exactly zero."""
    has_stress, first = case != "no stress", frames[0]
    if case == "states":
        frames = [first, dataclasses.replace(frames[1], charge=1), *frames[2:]]
    if case == "large":
        monkeypatch.setattr(tiling, "LARGE_BYTES", 0)
    potential = random_potential(frames, **TINY_MODEL)
    potential.use_backend("auto")
    potential.dispersion = "pbe" if case == "dispersion" else None
    weights = np.random.default_rng(0).integers(3, size=first.forces.shape).astype(float)
    lone = {"numbers": first.numbers[:1], "positions": np.zeros((1, 3)), "forces": np.zeros((1, 3))}
    mixed = [
        dataclasses.replace(first, arrays={"force_weights": weights}),
        dataclasses.replace(frames[1], energy=None, weight=3.0),
        dataclasses.replace(frames[2], pbc=np.zeros(3, bool), stress=None),
        dataclasses.replace(first, **lone, pbc=np.zeros(3, bool), stress=None),
    ]
    graphs = [
        potential.prepare(each if has_stress else dataclasses.replace(each, stress=None)) for each in mixed
    ]
    assert (graphs[0].frame.component_weights == weights).all()
    objective = Objective(potential, TrainingSettings().loss_weights, graphs, np.float64)
    targets, parameters = [*map(objective.target, graphs)], [*potential.parameters()]
    batch = objective.batch(targets, objective.totals(targets)).with_energy_factor(0.3)
    assert ("stress" in batch.labels) == has_stress

    sums = torch.zeros(sum(each.numel() for each in parameters) + 1, dtype=torch.float64)
    fused, expected = FusedLoss(potential, parameters, sums), 0
    for _ in range(2):  # it adds, and follows the weights
        loss, reported = batch.losses(potential.without_offsets(batch.inputs))
        expected += torch.cat([each.flatten() for each in (*torch.autograd.grad(loss, parameters), reported)])
        fused.add(batch.inputs, batch.labels, batch.factors, batch.component_weights, batch.energy_factor)
        torch.testing.assert_close(sums, expected)
        for each in parameters:
            each.data *= 0.9
