import dataclasses

import numpy as np
import pytest
import torch

import forcefield
from forcefield.analysis.metrics import measure_errors
from forcefield.training.loss import Objective
from forcefield.training.settings import TrainingSettings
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
