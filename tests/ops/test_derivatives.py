"""Derivatives against finite differences, which are the only safe oracle."""

import itertools

import pytest
import torch
from torch.func import jacfwd, jacrev

from tests.ops.examples import EXAMPLES

every_example = pytest.mark.parametrize("name", EXAMPLES)


def on_one_vector(name, zeros=False):
    """A scalar function of all the inputs, with no vanishing derivative; and a point."""
    floats, indices = EXAMPLES[name].inputs()
    point = torch.cat([each.flatten() for each in floats])
    if zeros:
        point[::2] = 0

    def function(vector):
        parts = vector.sin().split([each.numel() for each in floats])
        result = EXAMPLES[name].function(
            *(part.reshape(each.shape) for part, each in zip(parts, floats, strict=True)), *indices
        )
        return (result.flatten() + torch.arange(result.numel())).sin().sum()

    return function, point


def finite_differences(function, point, step=1e-5):
    steps = step * torch.eye(len(point), dtype=point.dtype)
    return torch.stack(
        [(function(point + each) - function(point - each)) / (2 * step) for each in steps], dim=-1
    )


def along(function, direction):
    """The derivative along `direction`, by autograd."""

    def derivative(point):
        point = point if point.requires_grad else point.detach().requires_grad_()
        return torch.autograd.grad(function(point), point, create_graph=True)[0] @ direction

    return derivative


CASES = [*((name, False) for name in EXAMPLES), ("prod with self", True), ("prod without self", True)]


@pytest.mark.parametrize(("name", "zeros"), CASES)
def test_orders_one_to_four(name, zeros):
    function, point = on_one_vector(name, zeros)
    for direction in torch.randn(
        4, len(point), generator=torch.Generator().manual_seed(1), dtype=point.dtype
    ):
        ahead, behind = (function(point + sign * 1e-6 * direction).item() for sign in (1, -1))
        function = along(function, direction)
        assert function(point).item() == pytest.approx((ahead - behind) / 2e-6, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(("name", "zeros"), CASES)
def test_every_nesting_of_forward_and_reverse_mode(name, zeros):
    function, point = on_one_vector(name, zeros)
    for mode in (jacfwd, jacrev):
        torch.testing.assert_close(
            mode(function)(point), finite_differences(function, point), rtol=1e-6, atol=1e-7
        )
    expected = finite_differences(lambda at: torch.autograd.functional.jacobian(function, at), point)
    for outer, inner in itertools.product((jacfwd, jacrev), repeat=2):
        torch.testing.assert_close(outer(inner(function))(point), expected, rtol=1e-6, atol=1e-7)
    torch.testing.assert_close(torch.func.hessian(function)(point), expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", ["scatter_nd_add", "prod without self", "amax with self", "solve vector"])
def test_third_order_in_forward_mode(name):
    function, point = on_one_vector(name)
    expected = finite_differences(torch.func.hessian(function), point)
    torch.testing.assert_close(jacfwd(jacfwd(jacfwd(function)))(point), expected, rtol=1e-5, atol=1e-6)


@every_example
def test_torchs_own_checks_with_dual_numbers_and_batched_gradients(name):
    dtypes = (
        [torch.float64] if name.startswith(("amax", "amin", "cum")) else [torch.float64, torch.complex128]
    )
    for dtype in dtypes:
        floats, indices = EXAMPLES[name].inputs(dtype=dtype)
        floats = [each.requires_grad_() for each in floats]

        def function(*floats, indices=indices):
            return EXAMPLES[name].function(*floats, *indices)

        options = {"fast_mode": True, "check_batched_grad": True}
        assert torch.autograd.gradcheck(function, floats, check_forward_ad=True, **options)
        assert torch.autograd.gradgradcheck(function, floats, check_fwd_over_rev=True, **options)
