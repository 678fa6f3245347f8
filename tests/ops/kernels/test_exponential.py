import pytest
import torch

from ops.forms import Buffer, Chain, exponential, form, gradient, logarithm, minimum, sigmoid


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


@pytest.mark.parametrize(("dtype", "reach"), [(torch.float32, 37), (torch.float64, 307)])
def test_the_logarithm_is_right_over_its_whole_range(dtype, reach):
    x = Buffer("rows", (1, 9))
    values = torch.cat(
        [torch.logspace(-reach, reach, 9000, dtype=dtype), torch.linspace(0.5, 2, 9000, dtype=dtype)]
    )
    logarithms = form(lambda x: [logarithm(x[0])], x=x)
    found, slopes = Chain([logarithms, gradient(logarithms, x)])({x: values.view(-1, 1, 9)})
    expected = values.double().log().to(dtype), 1 / values
    torch.testing.assert_close(
        (found.view(-1), slopes.view(-1)), expected, rtol=3 * torch.finfo(dtype).eps, atol=0
    )


@pytest.mark.parametrize("reference", [False, True])
def test_a_minimum_holds_whatever_the_value(reference):
    x = Buffer("rows", (1,))
    limited, values = (
        form(lambda x: [minimum(x[0], 2)], x=x),
        torch.tensor([[-3], [1e30], [torch.inf], [torch.nan]]),
    )
    assert Chain([limited])({x: values}, reference=reference)[0].view(-1).tolist() == [-3, 2, 2, 2]
    with pytest.raises(ValueError, match="no derivative"):
        gradient(limited, x)
