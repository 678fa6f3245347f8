"""Adding into rows and picking rows. Each is the other's derivative, which gives every order."""

from typing import Any

import torch
from torch import Tensor

_HALVES = (torch.float16, torch.bfloat16)


class AddRows(torch.autograd.Function):
    """`base` [size, ...] with `updates` [n, ...] added at `rows` [n]. A `base` of None means zeros."""

    @staticmethod
    def forward(ctx: Any, base: Tensor | None, rows: Tensor, updates: Tensor, size: int) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(rows)
        wide = torch.float32 if updates.dtype in _HALVES else updates.dtype
        if base is None:
            total = updates.new_zeros((size, *updates.shape[1:]), dtype=wide)
        else:
            total = base.to(wide, memory_format=torch.contiguous_format, copy=True)
        return total.index_add_(0, rows, updates.to(wide)).to(updates.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None, None, None
        (rows,) = ctx.saved_tensors
        needs_base, _, needs_updates, _ = ctx.needs_input_grad
        picked = PickRows.apply(gradient, rows) if needs_updates else None
        return gradient if needs_base else None, None, picked, None


class PickRows(torch.autograd.Function):
    """The `rows` [n] of `source` [size, ...]."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, rows: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(rows)
        ctx.size = len(source)
        return source.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None
        (rows,) = ctx.saved_tensors
        return AddRows.apply(None, rows, gradient, ctx.size), None
