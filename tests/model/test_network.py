import dataclasses

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import forcefield
import ops
from forcefield.data import Frame
from forcefield.data.batch import Batch
from forcefield.model.settings import PRESETS
from ops.core import slices
from ops.forms import reference
from tests.support import SAMPLES, random_potential

SMALL = {"channels": 5, "max_degree": 2, "cutoff": 3.5}
POLAR = {"electrostatics": True}


@pytest.fixture(scope="module")
def frames():
    return [forcefield.data.read(SAMPLES / name)[0] for name in ("ethanol_test.xyz", "crystal_test.xyz")]


def graph_of(potential, frames):
    return Batch.of([potential.prepare(frame) for frame in frames])


def force_loss(potential, frames):
    labels = torch.from_numpy(np.concatenate([frame.forces for frame in frames]))
    return (potential.evaluate(graph_of(potential, frames)).forces - labels).square().mean()


def gradients(potential, frames):
    named = dict(potential.named_parameters())
    found = torch.autograd.grad(force_loss(potential, frames), [*named.values()], materialize_grads=True)
    return dict(zip(named, found, strict=True))


def slopes(potential, frames, step=1e-6):
    """For each weight tensor, a random direction and the loss's finite-difference slope along it."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in potential.named_parameters():
        direction, start = (
            torch.randn(weight.shape, generator=generator, dtype=weight.dtype),
            weight.data.clone(),
        )
        losses = []
        for sign in (1, -1):
            weight.data = start + sign * step * direction
            losses.append(force_loss(potential, frames).item())
        weight.data = start
        yield name, direction, (losses[0] - losses[1]) / (2 * step)


def worst_mismatch(potential, frames, found):
    return max(
        abs(float((found[name] * direction).sum()) / slope - 1)
        for name, direction, slope in slopes(potential, frames)
    )


@pytest.mark.parametrize(("backend", "more"), [("auto", {}), ("reference", {}), ("auto", POLAR)])
def test_force_loss_gradients_match_finite_differences(frames, backend, more):
    potential = random_potential(frames, backend, **SMALL, **more)
    assert worst_mismatch(potential, frames, gradients(potential, frames)) < 1e-5


@pytest.mark.parametrize("architecture", [SMALL, {}, SMALL | POLAR], ids=["small", "default", "polar"])
def test_the_kernels_match_the_reference(frames, architecture):
    fused, plain = (random_potential(frames, backend, **architecture) for backend in ("auto", "reference"))
    found, expected = (vars(each.evaluate(graph_of(each, frames))) for each in (fused, plain))
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-11)
    expected = gradients(plain, frames)
    torch.testing.assert_close(gradients(fused, frames), expected, rtol=1e-9, atol=1e-11)
    for name, found in gradients(fused.float(), frames).items():
        torch.testing.assert_close(
            found.double(), expected[name], rtol=0, atol=1e-4 * expected[name].abs().max().item()
        )


def test_gradients_go_wrong_if_the_backward_of_scatter_nd_add_is_detached(frames, monkeypatch):
    """Forces come from that backward, so training on them needs it to be differentiable in turn."""
    potential = random_potential(frames, "reference", **SMALL)
    loss, attached = force_loss(potential, frames).item(), slices._Scatter.backward

    def detached(*arguments):
        return tuple(None if each is None else each.detach() for each in attached(*arguments))

    monkeypatch.setattr(slices._Scatter, "backward", staticmethod(detached))
    assert force_loss(potential, frames).item() == loss
    assert worst_mismatch(potential, frames, gradients(potential, frames)) > 0.1


def test_second_derivatives_in_the_geometry_match_finite_differences(frames):
    potential = random_potential(frames, **SMALL)
    graph = graph_of(potential, frames[:1])
    vectors = (0.85 * graph.vectors).requires_grad_()  # close enough for the repulsive core

    def forces(vectors):
        return potential.evaluate(dataclasses.replace(graph, vectors=vectors)).forces

    assert torch.autograd.gradcheck(forces, vectors, fast_mode=True)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_scatter_nd_add_makes_the_totals_and_on_the_reference_back_end_the_messages(
    frames, monkeypatch, backend
):
    potential = random_potential(frames, backend, **SMALL)
    batch = graph_of(potential, frames)
    expected = potential.evaluate(batch)
    for module in (ops, reference):
        monkeypatch.setattr(module, "scatter_nd_add", lambda x, index, updates: x + 0 * updates.sum())
    found = potential.evaluate(batch)
    assert expected.energy.all() and expected.forces.any() and expected.stress.any()
    assert not (found.energy.any() or found.forces.any() or found.stress.any())
    assert torch.equal(found.energies, expected.energies) == (backend == "auto")


@pytest.mark.parametrize(
    "architecture",
    [
        PRESETS["fast"].shape,
        {"channels": 3, "layers": 3, "max_degree": 2, "message_degree": 2},
        {"channels": 1, "layers": 1, "max_degree": 4},
        {"channels": 4, "max_degree": 0, "message_degree": 0},
    ],
    ids=str,
)
def test_other_shapes_are_equivariant(frames, architecture):
    potential = random_potential(frames, **architecture)
    matrix = -Rotation.from_rotvec([1.0, 0.2, -0.5]).as_matrix()
    turned = dataclasses.replace(frames[0], positions=frames[0].positions @ matrix.T)
    (_, before), (_, after) = potential.predict([frames[0], turned])
    assert np.abs(before.forces).max() > 1e-3
    np.testing.assert_allclose(after.forces, before.forces @ matrix.T, atol=1e-9)


def test_many_elements_give_the_same_result_in_any_batch():
    rng = np.random.default_rng(0)
    grid = np.indices((2, 2, 2)).reshape(3, -1).T * 2.0
    frames = [
        Frame(
            rng.integers(1, 95, size=8),
            grid + rng.normal(0, 0.1, (8, 3)),
            np.zeros((3, 3)),
            np.zeros(3, bool),
            forces=grid,
        )
        for _ in range(5)
    ]
    potential = random_potential(frames, **SMALL)
    assert len(potential.elements) > 25 and potential.statistics.group_count < 6
    for frame, together in potential.predict(frames):
        ((_, alone),) = potential.predict([frame])
        assert np.abs(alone.forces).max() > 1e-3
        np.testing.assert_allclose(together.forces, alone.forces, atol=1e-10)
    ((_, lone),) = potential.predict(
        [dataclasses.replace(frames[0], numbers=frames[0].numbers[:1], positions=grid[:1])]
    )
    assert lone.energy == pytest.approx(0, abs=1e-14)


def test_the_core_tends_to_the_published_zbl_potential(frames):
    potential = random_potential(frames, **SMALL)
    pair = dataclasses.replace(
        frames[0], numbers=np.array([14, 14]), positions=np.array([[0, 0, 0], [0.05, 0, 0]])
    )
    x = 0.05 / (0.8854 * 0.52918 / (2 * 14**0.23))
    screening = (
        0.1818 * np.exp(-3.2 * x)
        + 0.5099 * np.exp(-0.9423 * x)
        + 0.2802 * np.exp(-0.4029 * x)
        + 0.02817 * np.exp(-0.2016 * x)
    )
    potential.network.weights["readout"].data.zero_()
    with torch.no_grad():
        energies = potential.evaluate(graph_of(potential, [pair])).energy
    assert float(energies.sum()) == pytest.approx(14.3996 * 14**2 / 0.05 * screening, rel=3e-3)
