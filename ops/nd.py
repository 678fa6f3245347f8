"""Scatters and gathers of whole slices."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ops.arguments import check_alike, check_tensor, checked_index, checked_reduction
from ops.core.indexing import row_numbers
from ops.core.primitive import are_plain, need_derivatives
from ops.core.reduction import Scatter, deliver
from ops.core.slices import gather_slices, scatter_sum
from ops.kernels import rows as native
from ops.kernels.memory import duplicate


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A copy of `x` with `updates` added to the slices that `index` [..., depth] addresses.

    `updates` has the shape `index.shape[:-1] + x.shape[depth:]`. Duplicates add up.
    """
    if out is None and (result := _plain_sum(x, index, updates)) is not None:
        return result
    return _nd_request(x, index, updates).result(out)


def scatter_nd_add_(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """`scatter_nd_add` in place."""
    return _nd_request(x, index, updates).in_place()


def scatter_nd(index: Tensor, updates: Tensor, shape: Sequence[int], *, out: Tensor | None = None) -> Tensor:
    """`scatter_nd_add` into zeros of `shape`."""
    check_tensor(updates, "updates")
    shape = torch.Size(shape)
    if any(size < 0 for size in shape):
        raise ValueError(f"shape {list(shape)} has a negative size")
    result = scatter_sum(None, _checked_for_sum(shape, index, updates), updates, shape)
    return result if out is None else deliver(result, out)


def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """The slices of `x` that `index` [..., depth] addresses: `index.shape[:-1] + x.shape[depth:]`."""
    check_tensor(x, "x")
    return gather_slices(x, _checked_coordinates(checked_index(index, x), x.shape))


def scatter(
    x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True, *, out: Tensor | None = None
) -> Tensor:
    """A copy of `x` [size, ...] whose rows `index` [n] are replaced by `updates` [n, ...].

    Of duplicates, the last wins if `overwrite` is set; otherwise they add up.
    """
    return _row_request(x, index, updates, overwrite).result(out)


def scatter_(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    """`scatter` in place."""
    return _row_request(x, index, updates, overwrite).in_place()


def _plain_sum(x: Tensor, index: Tensor, updates: Tensor) -> Tensor | None:
    """The commonest call, straight to its kernel: the general route takes longer than a thousand updates.

    Anything else, mistakes included, gives None and takes that route.
    """
    tensors = (x, index, updates)
    if (
        type(x) is type(index) is type(updates) is Tensor
        and are_plain(tensors)
        and not need_derivatives(tensors)
    ):
        plan = _sum_plan(x.shape, x.dtype, index.shape, index.dtype, updates.shape, updates.dtype)
        if plan and x.is_contiguous() and index.is_contiguous() and updates.is_contiguous():
            result = duplicate(x)
            if plan.run(result, index, updates):
                return result
    return None


@functools.lru_cache(maxsize=1024)
def _sum_plan(
    shape: torch.Size,
    dtype: torch.dtype,
    index_shape: torch.Size,
    index_dtype: torch.dtype,
    *of_updates: object,
) -> native.Rows | None:
    if (
        shape
        and index_shape[-1:] == (1,)
        and of_updates == (index_shape[:-1] + shape[1:], dtype)
        and dtype in (torch.float32, torch.float64, torch.int32, torch.int64)
        and index_dtype in (torch.int32, torch.int64)
    ):
        return native.plan("sum", shape, dtype, 1, index_shape.numel(), index_dtype)
    return None


def _nd_request(x: Tensor, index: Tensor, updates: Tensor) -> Scatter:
    check_alike(x, updates, "x", "updates")
    return Scatter(x, _checked_for_sum(x.shape, index, updates), updates)


def _checked_for_sum(shape: torch.Size, index: Tensor, updates: Tensor) -> Tensor:
    checked_reduction("sum", updates.dtype)
    index = _checked_coordinates(checked_index(index, updates), shape)
    *positions, depth = index.shape
    if updates.shape != (*positions, *shape[depth:]):
        raise ValueError(
            f"updates has shape {list(updates.shape)}, but an index of shape {list(index.shape)} "
            f"into shape {list(shape)} needs {[*positions, *shape[depth:]]}"
        )
    return index


def _checked_coordinates(index: Tensor, shape: torch.Size) -> Tensor:
    if index.dim() == 0 or index.shape[-1] > len(shape):
        raise ValueError(
            f"the index has shape {list(index.shape)}, but its last axis must hold at most "
            f"{len(shape)} coordinates to address shape {list(shape)}"
        )
    return index


def _row_request(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool) -> Scatter:
    check_alike(x, updates, "x", "updates")
    index = checked_index(index, x)
    rows = updates[None] if index.dim() == 0 and updates.dim() < x.dim() else updates
    count = index.numel()
    if x.dim() == 0 or index.shape[1:] not in ((), (1,)):
        raise ValueError(f"an index of shape {list(index.shape)} does not list rows of shape {list(x.shape)}")
    if rows.dim() != x.dim() or rows.shape[1:] != x.shape[1:] or rows.shape[0] < count:
        raise ValueError(
            f"updates has shape {list(updates.shape)}, but an index of shape {list(index.shape)} "
            f"into shape {list(x.shape)} needs {[count, *x.shape[1:]]}"
        )
    reduce = checked_reduction("assign" if overwrite else "sum", x.dtype)
    return Scatter(x, row_numbers(index, x.shape[:1], 0).reshape(count, 1), rows[:count], reduce, False)
