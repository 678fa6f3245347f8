import pytest
import torch

from forcefield.training.optim.optimizer import Optimizer
from forcefield.training.optim.soap_blocks import Blocks
from forcefield.training.optim.soap_cpu import CpuSteps
from forcefield.training.optim.soap_gpu import GpuSteps
from forcefield.training.settings import TrainingSettings
from ops.kernels.threads import fixed_partitions

SHAPES = [torch.Size(shape) for shape in [(2, 8, 24), (3, 2, 8), (1, 8, 5)]]
COUNT = sum(shape.numel() for shape in SHAPES)


def remaining_loss(name):
    """Fit a least-squares problem whose rows are badly and obliquely conditioned."""
    generator = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(8, 8, generator=generator)).Q
    mixing, goal = torch.logspace(0, -2, 8)[:, None] * turn, torch.randn(COUNT, generator=generator)
    weights = torch.zeros(COUNT)
    optimizer = Optimizer(TrainingSettings(optimizer=name), weights, SHAPES, width=8)
    for step in range(1000):  # ten times the memory of the momentum
        error = (weights - goal).requires_grad_()
        loss = (mixing @ error[:384].view(2, 8, 24)).square().sum() + error[384:].square().sum()
        optimizer.step(torch.autograd.grad(loss, error)[0], 0.1 * (1 - step / 1000))
    return (weights - goal).square().mean().item()


def test_soap_solves_an_ill_conditioned_problem_that_adamw_does_not():
    assert remaining_loss("soap") < 0.01 * remaining_loss("adamw")


@pytest.mark.parametrize("name", ["soap", "adamw"])
def test_weight_decay_shrinks_weights_that_have_no_gradient(name):
    weights = torch.ones(COUNT)
    Optimizer(TrainingSettings(optimizer=name, weight_decay=0.5), weights, SHAPES, 8).step(
        torch.zeros(COUNT), 0.1
    )
    torch.testing.assert_close(weights, torch.full((COUNT,), 0.95))


def test_a_gradient_that_is_not_finite_leaves_no_trace():
    weights = torch.ones(COUNT)
    optimizer = Optimizer(TrainingSettings(), weights, SHAPES, 8)
    before = {name: each.numpy().tobytes() for name, each in optimizer.state().items()}
    assert not optimizer.step(torch.full((COUNT,), torch.nan), 0.1)
    assert (weights == 1).all() and before == {
        name: each.numpy().tobytes() for name, each in optimizer.state().items()
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("threads", [1, 3])
def test_soaps_kernels_take_the_steps_of_its_torch_operations(dtype, threads):
    """With padding, odd sides, and a stack that threads share."""
    shapes = [torch.Size(shape) for shape in [(30, 24, 24), (2, 6, 24), (25, 37), (7,)]]
    start = torch.randn(sum(shape.numel() for shape in shapes), generator=torch.Generator().manual_seed(0))
    found = []
    for kind in (CpuSteps, lambda blocks: GpuSteps(blocks, None)):
        blocks, generator = Blocks(start.to(dtype, copy=True), shapes, 24), torch.Generator().manual_seed(1)
        for basis in (each for stack in blocks.stacks for each in (stack.left, stack.right)):
            basis.copy_(torch.linalg.qr(torch.randn(basis.shape, generator=generator)).Q)
        blocks.variance.fill_(0.1)
        with fixed_partitions(threads):
            steps = kind(blocks)
        for step in range(3):
            steps.take(torch.randn(len(start), generator=generator).to(dtype), is_observed=step != 1)
            steps.update(0.3, 0.9, -0.7)
        covariances = [(stack.left_covariance, stack.right_covariance) for stack in blocks.stacks]
        found.append([blocks.weights, blocks.momentum, blocks.variance, covariances])
    torch.testing.assert_close(*found, rtol=0, atol=1000 * torch.finfo(dtype).eps)
