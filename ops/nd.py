"""Scatters and gathers whose index holds coordinates along its last axis."""

import math
from collections.abc import Sequence

from torch import Tensor

from ops.indexing import check_index_dtype, row_numbers
from ops.rows import AddRows, PickRows


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """A copy of `x` with `updates` added to the slices that `index` [..., depth] addresses.

    `updates` has the shape `index.shape[:-1] + x.shape[depth:]`. Duplicates add up.
    """
    if x.dtype != updates.dtype:
        raise TypeError(f"x is {x.dtype} but updates is {updates.dtype}; convert one of them")
    return _scatter(x, index, updates, tuple(x.shape))


def scatter_nd(index: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    """`scatter_nd_add` into zeros of `shape`."""
    if any(size < 0 for size in shape):
        raise ValueError(f"shape {list(shape)} has a negative size")
    return _scatter(None, index, updates, tuple(shape))


def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """The slices of `x` that `index` [..., depth] addresses: `index.shape[:-1] + x.shape[depth:]`."""
    addressed, slice_shape = _split(tuple(x.shape), index)
    picked = PickRows.apply(_shaped(x, (math.prod(addressed), *slice_shape)), row_numbers(index, addressed))
    return _shaped(picked, (*index.shape[:-1], *slice_shape))


def _scatter(base: Tensor | None, index: Tensor, updates: Tensor, shape: tuple[int, ...]) -> Tensor:
    addressed, slice_shape = _split(shape, index)
    expected = (*index.shape[:-1], *slice_shape)
    if updates.shape != expected:
        raise ValueError(
            f"updates has shape {list(updates.shape)}, but an index of shape {list(index.shape)} "
            f"into shape {list(shape)} needs {list(expected)}"
        )
    rows, size = row_numbers(index, addressed), math.prod(addressed)
    if base is not None:
        base = _shaped(base, (size, *slice_shape))
    return _shaped(AddRows.apply(base, rows, _shaped(updates, (len(rows), *slice_shape)), size), shape)


def _split(shape: tuple[int, ...], index: Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes of `shape` that `index` addresses, and those of one slice."""
    check_index_dtype(index)
    if index.dim() == 0 or index.shape[-1] > len(shape):
        raise ValueError(
            f"index has shape {list(index.shape)}, but its last axis must hold at most "
            f"{len(shape)} coordinates to address shape {list(shape)}"
        )
    return shape[: index.shape[-1]], shape[index.shape[-1] :]


def _shaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`reshape`, without the autograd node where the shape is already right."""
    return tensor if tensor.shape == shape else tensor.reshape(shape)
