"""A form spelled with `gather_nd`, products and `scatter_nd_add`. Slow, plain, and good on any device."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ops.forms.expression import Expression, Kind, evaluation_order
from ops.forms.program import Operand, Program
from ops.nd import gather_nd, scatter_nd_add


def run_reference(
    program: Program,
    inputs: Sequence[Tensor],
    indices: Sequence[Tensor],
    items: int,
    rows: Sequence[int],
    like: Tensor,
) -> tuple[Tensor, ...]:
    """The outputs of `program`, which have `rows` rows each and the type and device of `like`."""
    segments = [
        _gather(operand, tensor.reshape(len(tensor), *operand.row_shape(program.channels)), indices)
        for operand, tensor in zip(program.inputs, inputs, strict=True)
    ]
    values: dict[Expression, Tensor] = {}
    guards = () if program.guard is None else (program.guard,)
    for node in evaluation_order(itertools.chain(guards, *program.formulas)):
        arguments = [values[argument] for argument in node.arguments]
        match node.kind:
            case Kind.CONSTANT:
                values[node] = like.new_full((), node.data[0])
            case Kind.LOAD:
                values[node] = segments[node.data[0]][node.data[1]]
            case Kind.ADD:
                values[node] = torch.add(*arguments)
            case Kind.MULTIPLY:
                values[node] = torch.mul(*arguments)
            case Kind.RSQRT:
                values[node] = arguments[0].rsqrt()
            case Kind.EXPONENTIAL:
                values[node] = arguments[0].exp()
            case Kind.SIGMOID:
                values[node] = arguments[0].sigmoid()
            case Kind.LOGARITHM:
                values[node] = arguments[0].log()
            case Kind.MINIMUM:
                values[node] = torch.where(arguments[0] < node.data[0], arguments[0], node.data[0])
            case Kind.FLOOR:
                values[node] = arguments[0].detach().floor()
            case Kind.STEP:
                values[node] = (arguments[0] > 0).to(arguments[0].dtype)

    outputs = []
    for operand, formulas, count in zip(program.outputs, program.formulas, rows, strict=True):
        updates = torch.stack(
            [values[formula].expand(items, program.channels) for formula in formulas], dim=1
        )
        for guard in guards:
            updates = torch.where(values[guard][..., None] > 0, updates, 0)
        if not operand.channelled:
            updates = updates.sum(dim=2)
        if operand.index is not None:
            zeros = updates.new_zeros(count, *operand.row_shape(program.channels))
            updates = updates.unflatten(1, (operand.span, operand.segments))
            updates = scatter_nd_add(zeros, spanned(operand, indices[operand.index]), updates)
        outputs.append(updates)
    return tuple(outputs)


def _gather(operand: Operand, tensor: Tensor, indices: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """One tensor [items, channels or 1] per segment."""
    if operand.index is not None:
        tensor = gather_nd(tensor, spanned(operand, indices[operand.index])).flatten(1, 2)
    return (tensor if operand.channelled else tensor[..., None]).unbind(dim=1)


def spanned(operand: Operand, index: Tensor) -> Tensor:
    """Coordinates [items, span, 1] of the rows that each item uses."""
    return (index[:, None] + torch.arange(operand.span, device=index.device))[..., None]
