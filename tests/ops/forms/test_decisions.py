"""A derivative must belong to the piece that the value came from."""

import pytest
import torch

from ops.forms import Buffer, Chain, Form, Operand, floor, relu
from ops.forms.expression import Kind, evaluation_order
from ops.forms.flow import gradients, steps_for
from tests.gpu.conftest import triton  # noqa: F401


def pieces(channels):
    """Floors and steps with and without channels, one within another, under a guard that has one too."""

    def rule(x, y):
        piece = floor(y[0] + relu(x[0]))
        rest = x[0] * y[0] - piece
        return [[floor(y[0]) * (rest * rest * rest * rest + 1 - floor(x[0]) * x[0])]]

    inputs = Buffer("rows", (1, channels)), Buffer("rows", (1,))
    operands = [Operand(1), Operand(1, channelled=False)]
    return inputs, Form(operands, [Operand(1)], rule, channels, guard=lambda x, y: floor(y[0]))(*inputs)[0]


def test_no_derivative_computes_a_discrete_value():
    inputs, output = pieces(3)
    outputs, own = [output], steps_for([output])
    for _ in range(3):
        outputs = [*gradients({each: each.like() for each in outputs}, inputs).values()]
        programs = [step.program for step in steps_for(outputs) if step not in own]
        assert programs
        for program in programs:
            nodes = evaluation_order(each for formulas in program.formulas for each in formulas)
            assert not {node.kind for node in nodes} & {Kind.FLOOR, Kind.STEP}
            assert program.guard.kind == Kind.LOAD


@pytest.mark.parametrize("route", ["llvm", "triton"])
@pytest.mark.parametrize("channels", [1, 11])
def test_stored_values_give_the_references_derivatives(request, route, channels):
    if route == "triton":
        request.getfixturevalue("triton")
    (x, y), output = pieces(channels)
    generator = torch.Generator().manual_seed(0)
    tensors = {
        x: torch.randn(9, 1, channels, generator=generator).double().requires_grad_(),
        y: torch.linspace(0.1, 3.3, 9).double()[:, None].requires_grad_(),
    }

    def derivatives(reference):
        found = [*(last := Chain([output])(tensors, reference=reference))]
        for _ in range(3):
            total = sum(each.sum() for each in last)
            found += (last := torch.autograd.grad(total, [*tensors.values()], create_graph=True))
        return found

    torch.testing.assert_close(derivatives(False), derivatives(True))
