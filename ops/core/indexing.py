"""Checking coordinates, wrapping the negative ones and turning them into row numbers."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ops.core import bounds
from ops.core.primitive import Primitive, batch_first
from ops.kernels import rows as native

COORDINATES = -1  # as `axis`: the index holds coordinates along its last axis


def flatten_index(index: Tensor, sizes: Sequence[int], axis: int = COORDINATES) -> Tensor:
    """Coordinates [..., len(sizes)] as int64 row numbers [...] of an array shaped `sizes`.

    With an `axis`, `index` [...] holds positions along that one axis, whose size is the only one in `sizes`.
    """
    coordinates = index if axis == COORDINATES else index[..., None]
    check_coordinates(coordinates, sizes)
    if index.is_cpu and sizes:
        rows = native.flatten(coordinates.contiguous(), sizes)
        if rows is None:
            raise out_of_bounds(index, sizes, axis)
        return rows
    rows = coordinates.new_zeros(coordinates.shape[:-1], dtype=torch.int64)
    flag = bounds.deferring(index.device)
    for column, size in zip(coordinates.long().unbind(-1), sizes, strict=True):
        inside = column.clamp(-size, size - 1) if size else column + 1
        if flag is not None and size:
            flag |= (inside != column).any()
        elif not torch.equal(inside, column):
            raise out_of_bounds(index, sizes, axis)
        rows = inside.remainder_(max(size, 1)).add_(rows, alpha=size)
    return rows.contiguous()


def check_coordinates(index: Tensor, sizes: Sequence[int]) -> None:
    """The public ops say more, but a traced graph calls the primitives without them."""
    if index.dtype != torch.int64 and index.dtype != torch.int32:
        raise TypeError(f"the index must be int32 or int64, not {index.dtype}")
    if index.shape[-1] != len(sizes):
        raise ValueError(f"an index of shape {list(index.shape)} does not address sizes {list(sizes)}")


def out_of_bounds(index: Tensor, sizes: Sequence[int], axis: int = COORDINATES) -> IndexError:
    """The error for the first entry of `index` that is out of bounds."""
    limits = torch.tensor(sizes if axis == COORDINATES else sizes[0], device=index.device)
    place = ((index < -limits) | (index >= limits)).nonzero()[0].tolist()
    axis, size = (place[-1], sizes[place[-1]]) if axis == COORDINATES else (axis, sizes[0])
    return IndexError(
        f"index{place} is {int(index[tuple(place)])}, out of bounds for axis {axis} of size {size}"
    )


class _RowNumbers:
    schema = "row_numbers(Tensor index, SymInt[] sizes, int axis) -> Tensor"
    compute = staticmethod(flatten_index)

    @staticmethod
    def describe(index: Tensor, sizes: Sequence[int], axis: int) -> Tensor:
        return index.new_empty(index.shape[:-1] if axis == COORDINATES else index.shape, dtype=torch.int64)

    @staticmethod
    def batch(
        size: int, axes: Sequence[int | None], index: Tensor, sizes: Sequence[int], axis: int
    ) -> Tensor:
        return row_numbers(batch_first(index, axes[0], size), sizes, axis)


row_numbers = Primitive(_RowNumbers)
