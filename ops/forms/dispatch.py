"""Choices that every fused operation makes alike: which back end runs, and which gradients to compute."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ops.kernels.writer import FLOAT_TYPES


def has_kernels(tensors: Sequence[Tensor]) -> bool:
    """Whether generated kernels serve these tensors, which must share one dtype and device."""
    dtype, device = tensors[0].dtype, tensors[0].device
    if dtype not in FLOAT_TYPES or any(tensor.dtype != dtype or tensor.device != device for tensor in tensors):
        found = ", ".join(f"{tensor.dtype} on {tensor.device}" for tensor in tensors)
        raise TypeError(f"operands must be all float32 or all float64, on one device, not {found}")
    return device.type == "cpu"


def dense(tensor: Tensor) -> Tensor:
    """`tensor` with its values laid out in memory as a kernel reads them."""
    return tensor.resolve_neg().contiguous()


def wanted_gradients(ctx: Any) -> tuple[int, ...]:
    """The positions, among a function's tensor inputs, whose gradients this backward pass will use.

    `ctx.needs_input_grad` would also name the weights in a pass for forces, and the geometry in a pass
    for the weights.
    """
    return tuple(position for position, (node, _) in enumerate(ctx.next_functions) if _will_run(node))


def _will_run(node: Any) -> bool:
    if node is None:
        return False
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # torch declines to answer for a leaf whose gradient `autograd.grad` returns
        return True
