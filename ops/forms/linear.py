"""Mixing channels, with one matrix for each block of segments.

With y standing for the output, the map comes from the trilinear form Σ y · (x @ weight). Each
derivative is the gradient of that form with respect to one of the three, so one rule gives every order.
"""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ops.forms.dispatch import dense, has_kernels, wanted_gradients
from ops.forms.linear_kernel import map_source, weight_gradient_source
from ops.kernels.compiler import Kernel, host

_Y, _X, _WEIGHT = range(3)


@dataclass(frozen=True)
class BlockLinear:
    """`sizes[b]` consecutive segments share the matrix `weight[b]`. The result is multiplied by `scale`."""

    sizes: tuple[int, ...]
    scale: float = 1.0

    def __call__(self, x: Tensor, weight: Tensor, reference: bool = False) -> Tensor:
        """Map `x` [rows, segments, inputs] by `weight` [blocks, inputs, outputs] to [rows, segments, outputs]."""
        if (
            weight.dim() != 3
            or min(*weight.shape, *self.sizes) < 1
            or len(weight) != len(self.sizes)
            or x.shape[1:] != (sum(self.sizes), weight.shape[1])
        ):
            raise ValueError(
                f"x of shape {list(x.shape)} and weight of shape {list(weight.shape)} do not fit "
                f"blocks of {list(self.sizes)} segments"
            )
        if not has_kernels((x, weight)) or reference:
            blocks = zip(x.split(list(self.sizes), dim=1), weight * self.scale, strict=True)
            return torch.cat([block @ matrix for block, matrix in blocks], dim=1)
        return _apply(self, _Y, x, weight)


@functools.cache
def _kernel(linear: BlockLinear, for_weight: bool, inputs: int, outputs: int, dtype: torch.dtype) -> Kernel:
    source = weight_gradient_source if for_weight else map_source
    return Kernel(source(linear.sizes, inputs, outputs, linear.scale, dtype, host()))


def _run(linear: BlockLinear, missing: int, first: Tensor, second: Tensor) -> Tensor:
    """The gradient of the form with respect to the `missing` one of (y, x, weight), given the other two."""
    if missing == _WEIGHT:
        left, right = dense(second), dense(first)
        result = left.new_zeros((len(linear.sizes), left.shape[2], right.shape[2]))
    else:
        left, right = dense(first), dense(second if missing == _Y else second.mT)
        result = left.new_empty((*left.shape[:2], right.shape[2]))
    kernel = _kernel(linear, missing == _WEIGHT, left.shape[2], right.shape[2], left.dtype)
    kernel(left.shape[0], left.data_ptr(), right.data_ptr(), result.data_ptr())
    return result


def _apply(linear: BlockLinear, missing: int, first: Tensor, second: Tensor) -> Tensor:
    return (_Differentiable.apply if torch.is_grad_enabled() else _run)(linear, missing, first, second)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, linear: BlockLinear, missing: int, first: Tensor, second: Tensor) -> Tensor:
        ctx.linear, ctx.missing = linear, missing
        ctx.save_for_backward(first, second)
        return _run(linear, missing, first, second)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        operands = list(ctx.saved_tensors)
        operands.insert(ctx.missing, gradient)
        gradients: list[Tensor | None] = [None, None]
        for position in wanted_gradients(ctx):
            role = position + (position >= ctx.missing)
            gradients[position] = _apply(ctx.linear, role, *operands[:role], *operands[role + 1 :])
        return None, None, *gradients
