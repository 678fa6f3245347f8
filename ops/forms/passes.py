"""A chain's forward pass and the passes of its derivatives, as nodes of torch's autograd."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ops.forms.cpu.plan import Plan, Workspace
from ops.forms.cpu.tiling import Tiler, Tiling
from ops.forms.flow import Buffer, Index, Key, Size, Step, gradients, is_input, read_by, steps_for
from ops.forms.gpu.plan import DevicePlan, Placement


class Pass:
    """The steps that `outputs`, and the buffers wanted `also`, need beyond those that are `done`."""

    def __init__(
        self, outputs: Sequence[Buffer], done: Collection[Step], also: Sequence[Buffer] = ()
    ) -> None:
        self.outputs = list(outputs)
        needed = steps_for([*outputs, *also])
        self.inputs = [key for key in read_by(needed) if is_input(key)]
        self._steps = [step for step in needed if step not in done]
        self._done = {*done, *needed}
        computed = (buffer for step in self._steps for buffer in step.outputs)
        shared = (
            each for step in self._steps for at, each in enumerate(step.inputs) if not step.stays_in_tile(at)
        )
        self._widths = _widths(computed), _widths(shared)
        self._tilers: dict[torch.dtype, Tiler] = {}
        self._plans: dict[tuple, Plan] = {}
        self._device_plans: dict[bool, DevicePlan] = {}
        self._backward: dict[tuple, tuple[Pass, list[Buffer], list[Buffer]]] = {}

    def run(
        self, tensors: Sequence[Tensor], tiling: Tiling | Placement, earlier: Workspace, keep: bool
    ) -> tuple[list[Tensor], Workspace]:
        """With `keep`, the workspace holds all that later passes may need."""
        if isinstance(tiling, Placement):
            if keep not in self._device_plans:
                self._device_plans[keep] = DevicePlan(self._steps, self.inputs, self.outputs, keep)
            return self._device_plans[keep].run(tensors, tiling, earlier)
        recompute = tiling.is_large and not keep
        plan = self.plan(None, earlier, tiling.sizes, tiling.dtype, keep, recompute)
        return plan.run(tensors, tiling, earlier)

    def plan(
        self,
        inputs: tuple[Key, ...] | None,
        earlier: Workspace,
        sizes: Sequence[Size],
        dtype: torch.dtype,
        keep: bool,
        recompute: bool,
    ) -> Plan:
        """`inputs` may replace its own, with more or in another order."""
        if (key := (inputs, dtype, keep, recompute)) not in self._plans:
            given = inputs or self.inputs
            self._plans[key] = Plan(
                self._steps, given, self.outputs, earlier.buffers, sizes, dtype, keep, recompute
            )
        return self._plans[key]

    def tiler(self, sizes: Sequence[Size], dtype: torch.dtype, index: Index | None) -> Tiler:
        """A pass belongs to one chain, so only the `dtype` may differ between calls."""
        if dtype not in self._tilers:
            computed, shared = ([dtype.itemsize * each[size] for size in sizes] for each in self._widths)
            self._tilers[dtype] = Tiler(
                sizes, dtype, computed, shared, index if index in self.inputs else None
            )
        return self._tilers[dtype]

    def backward(
        self, given: tuple[Buffer, ...], wanted: tuple[Buffer, ...]
    ) -> tuple[Pass, list[Buffer], list[Buffer]]:
        """The next pass, its buffers for the `given` outputs' gradients, and the inputs it serves."""
        if (given, wanted) not in self._backward:
            cotangents = {output: output.like() for output in given}
            results = gradients(cotangents, wanted)
            following = Pass([*results.values()], self._done)
            self._backward[given, wanted] = following, [*cotangents.values()], [*results]
        return self._backward[given, wanted]


def _widths(buffers: Iterable[Buffer]) -> Counter[Size]:
    widths: Counter[Size] = Counter()
    for buffer in dict.fromkeys(buffers):
        widths[buffer.rows] += buffer.width
    return widths


def apply(
    this: Pass, tiling: Tiling | Placement, earlier: Workspace, tensors: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _Differentiable.apply(this, tiling, earlier, *tensors)
    return tuple(this.run(tensors, tiling, earlier, keep=False)[0])


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, this: Pass, tiling: Tiling | Placement, earlier: Workspace, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        outputs, ctx.workspace = this.run(tensors, tiling, earlier, keep=True)
        ctx.this, ctx.tiling = this, tiling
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
            results.update(zip(served, apply(following, ctx.tiling, ctx.workspace, arguments), strict=True))
        return None, None, None, *map(results.get, this.inputs)
