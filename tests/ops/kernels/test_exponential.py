import pytest
import torch

from ops.forms import Buffer, Chain, exponential, form, gradient, sigmoid


@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 110), (torch.float64, 760)])
def test_the_exponential_is_right_to_the_last_places_over_its_whole_range(dtype, reach, channels):
    x = Buffer("rows", (1, channels))
    values = torch.linspace(-reach, reach, 5000 * channels, dtype=dtype)
    values[:6] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -1e30, 0])
    (found,) = Chain([form(lambda x: [exponential(x[0])], x=x)])({x: values.view(-1, 1, channels)})
    expected, kind = values.double().exp().to(dtype), torch.finfo(dtype)
    torch.testing.assert_close(
        found.view(-1), expected, rtol=2 * kind.eps, atol=kind.tiny * kind.eps, equal_nan=True
    )


def test_the_sigmoids_derivatives_stay_finite():
    x = Buffer("rows", (1, 8))
    chain, found = Chain([gradient(form(lambda x: [x[0] * sigmoid(x[0])], x=x), x)]), []
    for reference in (False, True):
        values = torch.linspace(-300, 300, 1600).view(-1, 1, 8).requires_grad_()
        (slope,) = chain({x: values}, reference=reference)
        found.append([slope, *torch.autograd.grad(slope.sum(), values)])
    torch.testing.assert_close(*found)
