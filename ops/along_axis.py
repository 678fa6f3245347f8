"""Scatters and gathers whose index gives, for each entry, a position along one axis."""

import math

import torch
from torch import Tensor

from ops.arguments import (
    Scalar,
    as_source,
    check_alike,
    check_tensor,
    checked_axis,
    checked_index,
    checked_reduction,
)
from ops.core.indexing import row_numbers
from ops.core.primitive import are_plain
from ops.core.reduction import Scatter
from ops.core.slices import gather_slices


def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """The entries of `arr` at `indices` along `axis`.

    With `broadcast`, the two expand to a common shape off the axis. Without, this is `torch.gather`.
    """
    check_tensor(arr, "arr")
    axis, indices = checked_axis(axis, arr.dim()), checked_index(indices, arr)
    whole = _shape(arr)
    if broadcast and arr.dim() == indices.dim():
        whole = tuple(_shape(indices)[at] if size == 1 else size for at, size in enumerate(whole))
    shape = _addressed_shape(whole, indices, axis, broadcast)
    index, layout = _locate(arr, indices, axis, shape)
    return gather_slices(arr.reshape(layout), index).reshape(shape if indices.dim() else ())


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Tensor | Scalar,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """A copy of `arr` with `values` reduced into the entries at `indices` along `axis`.

    With `broadcast`, `indices` expands to the shape of `arr` off the axis, and `values` to that. Without,
    this is `torch.scatter`.
    """
    return _request(arr, indices, values, axis, reduce, include_self, broadcast).result(out)


def put_along_axis_(
    arr: Tensor,
    indices: Tensor,
    values: Tensor | Scalar,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """`put_along_axis` in place."""
    return _request(arr, indices, values, axis, reduce, include_self, broadcast).in_place()


def scatter_add(
    input: Tensor, dim: int, index: Tensor, src: Tensor | Scalar, *, out: Tensor | None = None
) -> Tensor:
    """A copy of `input` with `src` added to the entries at `index` along `dim`."""
    return scatter_reduce(input, dim, index, src, "sum", out=out)


def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor | Scalar) -> Tensor:
    """`scatter_add` in place."""
    return scatter_reduce_(input, dim, index, src, "sum")


def scatter_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Scalar,
    reduce: str,
    include_self: bool = True,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """A copy of `input` with `src` reduced into the entries at `index` along `dim`.

    Without `include_self`, an entry's old value counts only if nothing goes there.
    """
    return put_along_axis(input, index, src, dim, reduce, include_self, broadcast=False, out=out)


def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor | Scalar, reduce: str, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` in place."""
    return put_along_axis_(input, index, src, dim, reduce, include_self, broadcast=False)


def _request(
    arr: Tensor,
    indices: Tensor,
    values: Tensor | Scalar,
    axis: int,
    reduce: str,
    include_self: bool,
    broadcast: bool,
) -> Scatter:
    check_tensor(arr, "the destination")
    check_tensor(indices, "the index")
    values = as_source(values, arr)
    check_alike(arr, values, "the destination", "the source")
    axis, reduce = checked_axis(axis, arr.dim()), checked_reduction(reduce, arr.dtype)
    if _is_empty(indices):
        nowhere = torch.empty((0, 1), dtype=torch.int64, device=arr.device)
        return Scatter(arr, nowhere, values.reshape(-1)[:0], reduce, bool(include_self), (arr.numel(),))
    indices = checked_index(indices, arr)
    shape = _addressed_shape(_shape(arr), indices, axis, broadcast)
    index, layout = _locate(arr, indices, axis, shape)
    return Scatter(arr, index, _fitted(values, shape, broadcast), reduce, bool(include_self), layout)


def _is_empty(tensor: Tensor) -> bool:
    """False where a tracer cannot tell, as for a length that depends on the data."""
    if not torch.compiler.is_compiling():
        return tensor.numel() == 0
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # loads sympy, which is slow

    return guard_or_false(tensor.numel() == 0)


def _shape(tensor: Tensor) -> tuple[int, ...]:
    """A tensor without axes counts as one entry along one axis."""
    return tuple(tensor.shape) or (1,)


def _addressed_shape(whole: tuple[int, ...], indices: Tensor, axis: int, broadcast: bool) -> tuple[int, ...]:
    """The shape of the block of entries that are read or written."""
    given = _shape(indices)
    if len(given) != len(whole) or not all(
        at == axis or ((size == 1 or size == limit) if broadcast else size <= limit)
        for at, (size, limit) in enumerate(zip(given, whole, strict=True))
    ):
        relation = "broadcast to" if broadcast else "fit within"
        raise ValueError(
            f"an index of shape {list(indices.shape)} does not {relation} shape {list(whole)} off axis {axis}"
        )
    return (*whole[:axis], given[axis], *whole[axis + 1 :]) if broadcast else given


def _fitted(values: Tensor, shape: tuple[int, ...], broadcast: bool) -> Tensor:
    """The part of `values` that goes with an index of `shape`."""
    sizes = list(zip(reversed(values.shape), reversed(shape), strict=False))
    if broadcast or values.dim() == 0:
        if values.dim() <= len(shape) and all(size == 1 or size == wanted for size, wanted in sizes):
            return values.expand(shape)
    elif values.dim() == len(shape) and all(size >= wanted for size, wanted in sizes):
        for axis, wanted in enumerate(shape):
            values = values.narrow(axis, 0, wanted)
        return values
    raise ValueError(
        f"a source of shape {list(values.shape)} does not {'broadcast to' if broadcast else 'cover'} "
        f"an index of shape {list(shape)}"
    )


def _locate(
    arr: Tensor, indices: Tensor, axis: int, shape: tuple[int, ...]
) -> tuple[Tensor, tuple[int, ...]]:
    """Row numbers [..., 1] of the addressed block, and the layout [rows, *slice] of `arr` that they count in.

    Trailing axes along which the index only repeats, and which it covers, make up the slices.
    """
    whole, indices = _shape(arr), indices.reshape(_shape(indices)) if indices.dim() == 0 else indices
    depth = len(whole)
    while depth - 1 > axis and _repeats(indices, depth - 1) and shape[depth - 1] == whole[depth - 1]:
        depth -= 1
        indices = indices.narrow(depth, 0, 1)
    rows = row_numbers(indices, whole[axis : axis + 1], axis).reshape(indices.shape[:depth])
    if depth - 1 > axis:
        rows = rows * math.prod(whole[axis + 1 : depth])
    for other in range(depth):
        if other != axis:
            stride = 0 if whole[other] == 1 else math.prod(whole[other + 1 : depth])  # zero broadcasts
            steps = torch.arange(shape[other], device=arr.device) * stride
            rows = rows + steps.reshape(shape[other], *[1] * (depth - 1 - other))
    return rows[..., None], (math.prod(whole[:depth]), *whole[depth:])


def _repeats(indices: Tensor, axis: int) -> bool:
    # A traced program may meet other strides later, so it goes by the shape alone.
    return indices.shape[axis] == 1 or (
        are_plain([indices]) and indices.shape[axis] > 1 and indices.stride(axis) == 0
    )
