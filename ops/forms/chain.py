"""Running a graph of forms on tensors, as a single node of torch's autograd.

Small batches spend most of their time between kernels if each form is a node. A chain's gradient is
another chain, built once, which reuses what its parent computed.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ops.arguments import checked_index
from ops.forms.flow import Buffer, Index, Size, Step, gradients, steps_for
from ops.forms.form import Form
from ops.forms.plan import Plan, Workspace
from ops.forms.program import Operand
from ops.kernels.writer import FLOAT_TYPES

Key = Buffer | Index


class Chain:
    """Computes `outputs`. With `gradient_for`, an input, it also gives the gradient of their sum.

    Asking for that gradient here, rather than from autograd, lets one later backward pass serve both.
    """

    def __init__(self, outputs: Sequence[Buffer], gradient_for: Buffer | None = None) -> None:
        self._outputs, self._gradient_for = list(outputs), gradient_for
        self._steps = steps_for(outputs)
        read = _read_by(self._steps)
        if len(set(outputs)) < len(outputs) or any(each in read or not each.writers for each in outputs):
            raise ValueError("the outputs must be distinct results that no step of the chain reads")
        if gradient_for is not None:
            if gradient_for not in read or gradient_for.writers:
                raise ValueError("gradient_for must be an input of the chain")
            outputs = [*outputs, *gradients({each: _ones(each) for each in outputs}, [gradient_for]).values()]
        self._pass = _Pass(outputs, done=())
        buffers = [buffer for step in self._steps for buffer in step.inputs + step.outputs]
        self._sizes = {key.rows for key in [*buffers, *self._pass.inputs]}

    def __deepcopy__(self, memo: dict) -> Chain:
        return self  # nothing in it changes, and its buffers are known by identity

    def __call__(
        self, tensors: Mapping[Key, Tensor], sizes: Mapping[str, int] | None = None, reference: bool = False
    ) -> tuple[Tensor, ...]:
        """The outputs, then the gradient if there is one.

        `tensors` holds a value for each input and index; `sizes`, the named sizes that they don't show.
        Generated kernels run on the CPU; elsewhere, or if `reference` is set, torch operations do.
        """
        inputs = self._checked(tensors)
        resolved = self._resolve_sizes(inputs, sizes or {})
        if reference or next(iter(inputs.values())).device.type != "cpu":
            return self._run_reference(inputs, resolved)
        return _apply(self._pass, resolved, Workspace(), [*inputs.values()])

    def _checked(self, tensors: Mapping[Key, Tensor]) -> dict[Key, Tensor]:
        """Kernels trust what passes here."""
        inputs = {}
        for key in self._pass.inputs:
            if key not in tensors:
                raise ValueError(f"no tensor is given for {key}")
            tensor = tensors[key]
            if tensor.dim() == 0 or tensor.shape[1:] != (key.row_shape if isinstance(key, Buffer) else ()):
                raise ValueError(f"a tensor of shape {list(tensor.shape)} does not fit {key}")
            if isinstance(key, Index):
                tensor = checked_index(tensor, tensor).long()
            inputs[key] = tensor
        dtypes = {tensor.dtype for key, tensor in inputs.items() if isinstance(key, Buffer)}
        devices = {tensor.device for tensor in inputs.values()}
        if len(dtypes) != 1 or not dtypes <= FLOAT_TYPES.keys() or len(devices) != 1:
            raise TypeError(
                f"inputs must be all float32 or all float64, on one device, not {dtypes} on {devices}"
            )
        return inputs

    def _resolve_sizes(self, inputs: Mapping[Key, Tensor], given: Mapping[str, int]) -> dict[Size, int]:
        sizes: dict[Size, int] = {size: size for size in self._sizes if isinstance(size, int)}
        sizes.update(given.items())
        for key, tensor in inputs.items():
            if sizes.setdefault(key.rows, tensor.shape[0]) != tensor.shape[0]:
                raise ValueError(f"{key} needs {sizes[key.rows]} rows, not {tensor.shape[0]}")
        for size in self._sizes:
            if not 0 <= sizes.get(size, -1) < 2**40:
                raise ValueError(f"the size '{size}' must be given as a count, not {sizes.get(size)}")
        return sizes

    def _run_reference(self, values: dict[Key, Tensor], sizes: Mapping[Size, int]) -> tuple[Tensor, ...]:
        if self._gradient_for is None:
            return self._evaluate(values, sizes)
        keep_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            if not values[self._gradient_for].requires_grad:
                values[self._gradient_for] = values[self._gradient_for].detach().requires_grad_()
            outputs = self._evaluate(values, sizes)
            ones = [torch.ones_like(output) for output in outputs]
            outputs += torch.autograd.grad(outputs, values[self._gradient_for], ones, create_graph=keep_graph)
        return outputs if keep_graph else tuple(output.detach() for output in outputs)

    def _evaluate(self, values: dict[Key, Tensor], sizes: Mapping[Size, int]) -> tuple[Tensor, ...]:
        for step in self._steps:
            inputs, indices = [values[each] for each in step.inputs], [values[each] for each in step.indices]
            values.update(zip(step.outputs, step.run_reference(inputs, indices, sizes), strict=True))
        return tuple(values[output] for output in self._outputs)


def _read_by(steps: Sequence[Step]) -> list[Key]:
    buffers: list[Key] = [buffer for step in steps for buffer in step.inputs]
    return list(dict.fromkeys(buffers + [index for step in steps for index in step.indices]))


def _ones(like: Buffer) -> Buffer:
    return Form([], [Operand(1)], lambda: [[1.0]], channels=like.width)(rows=like.rows)[0]


class _Pass:
    """The steps that `outputs` need beyond those that an earlier pass has `done`."""

    def __init__(self, outputs: Sequence[Buffer], done: Collection[Step]) -> None:
        self.outputs = list(outputs)
        needed = steps_for(outputs)
        self.inputs = [key for key in _read_by(needed) if isinstance(key, Index) or not key.writers]
        self._steps = [step for step in needed if step not in done]
        self._done = {*done, *needed}
        self._plans: dict[torch.dtype, Plan] = {}
        self._backward: dict[tuple, tuple[_Pass, list[Buffer], list[Buffer]]] = {}

    def run(
        self, tensors: Sequence[Tensor], sizes: Mapping[Size, int], earlier: Workspace
    ) -> tuple[list[Tensor], Workspace]:
        dtype = next(tensor.dtype for tensor in tensors if tensor.is_floating_point())
        if dtype not in self._plans:
            self._plans[dtype] = Plan(self._steps, self.inputs, self.outputs, earlier.buffers, dtype)
        return self._plans[dtype].run(tensors, sizes, earlier)

    def backward(
        self, given: tuple[Buffer, ...], wanted: tuple[Buffer, ...]
    ) -> tuple[_Pass, list[Buffer], list[Buffer]]:
        """The next pass, its buffers for the `given` outputs' gradients, and the inputs it serves."""
        if (given, wanted) not in self._backward:
            cotangents = {output: output.like() for output in given}
            results = gradients(cotangents, wanted)
            following = _Pass([*results.values()], self._done)
            self._backward[given, wanted] = following, [*cotangents.values()], [*results]
        return self._backward[given, wanted]


def _apply(
    this: _Pass, sizes: Mapping[Size, int], earlier: Workspace, tensors: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    if torch.is_grad_enabled():
        return _Differentiable.apply(this, sizes, earlier, *tensors)
    return tuple(this.run(tensors, sizes, earlier)[0])


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, this: _Pass, sizes: Mapping[Size, int], earlier: Workspace, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        outputs, ctx.workspace = this.run(tensors, sizes, earlier)
        ctx.this, ctx.sizes = this, sizes
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        this = ctx.this
        given = {
            key: each for key, each in zip(this.outputs, output_gradients, strict=True) if each is not None
        }
        wanted = tuple(
            key for key, needed in zip(this.inputs, ctx.needs_input_grad[3:], strict=True) if needed
        )
        following, cotangents, served = this.backward(tuple(given), wanted)
        results: dict[Key, Tensor] = {}
        if served:
            tensors = dict(
                zip([*this.inputs, *cotangents], [*ctx.saved_tensors, *given.values()], strict=True)
            )
            arguments = [tensors[key] for key in following.inputs]
            results.update(zip(served, _apply(following, ctx.sizes, ctx.workspace, arguments), strict=True))
        return None, None, None, *map(results.get, this.inputs)
