"""The fused gather-multiply-scatter form.

A form gathers rows of its inputs, evaluates formulas on them and adds the results into rows of its
outputs, without ever storing an [items, segments, channels] tensor. Its gradient is again a form, so
one autograd rule gives every order.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ops.forms.dispatch import dense, has_kernels, wanted_gradients
from ops.forms.expression import ZERO, Expression
from ops.forms.form_kernel import form_source
from ops.forms.program import Operand, Program, gradient_program
from ops.forms.reference import run_reference
from ops.indexing import check_index_dtype
from ops.kernels.compiler import Kernel, host


class Form:
    """`rule` takes one list of symbols per input, and returns one list of formulas per output."""

    def __init__(
        self,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        rule: Callable[..., Sequence[Sequence[Expression | float]]],
        channels: int = 1,
    ) -> None:
        results = rule(*(operand.symbols(position) for position, operand in enumerate(inputs)))
        formulas = tuple(tuple(ZERO + formula for formula in result) for result in results)
        expected = [operand.span * operand.segments for operand in outputs]
        if list(map(len, formulas)) != expected:
            raise ValueError(f"the rule gives {list(map(len, formulas))} formulas for {expected} segments")
        if channels < 1 or not inputs:
            raise ValueError("a form needs at least one input and one channel")
        self.program = Program(tuple(inputs), tuple(outputs), formulas, channels)
        self._index_count = 1 + max(-1 if each.index is None else each.index for each in (*inputs, *outputs))

    def __deepcopy__(self, memo: dict) -> "Form":
        return self  # immutable, and its kernels are found by the program's identity

    def __call__(
        self, *inputs: Tensor, indices: Sequence[Tensor] = (), rows: int = 0, reference: bool = False
    ) -> tuple[Tensor, ...]:
        """The outputs. Each of `indices` is [items]; indexed outputs get `rows` rows."""
        items = self._count_items(inputs, indices)
        counts = [items if operand.index is None else rows for operand in self.program.outputs]
        if not has_kernels(inputs) or reference:
            return run_reference(self.program, inputs, indices, items, counts)
        return _Call(self.program, items, counts).apply(inputs, [dense(index.long()) for index in indices])

    def _count_items(self, inputs: Sequence[Tensor], indices: Sequence[Tensor]) -> int:
        """Check every shape, since a kernel trusts them."""
        program = self.program
        if len(inputs) != len(program.inputs) or len(indices) != self._index_count:
            raise ValueError(
                f"the form takes {len(program.inputs)} inputs and {self._index_count} indices, "
                f"not {len(inputs)} and {len(indices)}"
            )
        lengths = []
        for position, (operand, tensor) in enumerate(zip(program.inputs, inputs, strict=True)):
            row_shape = operand.row_shape(program.channels)
            if tensor.shape[1:] != row_shape:
                raise ValueError(f"input {position} has shape {list(tensor.shape)}, not [rows, *{row_shape}]")
            if operand.index is None:
                lengths.append(tensor.shape[0])
        for index in indices:
            check_index_dtype(index)
            if index.dim() != 1 or index.device != inputs[0].device:
                raise ValueError(
                    f"an index must be [items] on {inputs[0].device}, not {list(index.shape)} on {index.device}"
                )
            lengths.append(index.shape[0])
        if min(lengths) != max(lengths):
            raise ValueError(f"unindexed inputs and indices must all have one row per item, not {lengths}")
        return lengths[0]


@functools.cache
def _kernel(program: Program, dtype: torch.dtype) -> Kernel:
    return Kernel(form_source(program, dtype, host()))


@dataclass(slots=True)
class _Call:
    """A program with the sizes of one call."""

    program: Program
    items: int
    output_rows: Sequence[int]

    def apply(self, inputs: Sequence[Tensor], indices: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled():
            return _Differentiable.apply(self, indices, *inputs)
        return self.run(inputs, indices)

    def run(self, inputs: Sequence[Tensor], indices: Sequence[Tensor]) -> tuple[Tensor, ...]:
        program, first = self.program, inputs[0]
        outputs = tuple(
            (first.new_empty if operand.index is None else first.new_zeros)(
                (rows, *operand.row_shape(program.channels))
            )
            for operand, rows in zip(program.outputs, self.output_rows, strict=True)
        )
        tensors = (*map(dense, inputs), *outputs)
        arguments = [self.items]
        for tensor in tensors:
            arguments += (tensor.data_ptr(), tensor.shape[0])
        if _kernel(program, first.dtype)(*arguments, *(index.data_ptr() for index in indices)):
            program.check_bounds(indices, [len(tensor) for tensor in tensors])
        return outputs


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, indices: Sequence[Tensor], *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs, *indices)
        return call.run(inputs, indices)

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        program, saved = ctx.call.program, ctx.saved_tensors
        inputs, indices = saved[: len(program.inputs)], saved[len(program.inputs) :]
        given = {output: gradient for output, gradient in enumerate(output_gradients) if gradient is not None}
        wanted = wanted_gradients(ctx)
        gradients: dict[int, Tensor] = {}
        if given and wanted:
            rows = [inputs[position].shape[0] for position in wanted]
            call = _Call(gradient_program(program, tuple(given), wanted), ctx.call.items, rows)
            gradients = dict(zip(wanted, call.apply((*inputs, *given.values()), indices), strict=True))
        return None, None, *map(gradients.get, range(len(inputs)))
