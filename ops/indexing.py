"""Checking a user's index and turning it into row numbers."""

from collections.abc import Sequence

import torch
from torch import Tensor


def check_index_dtype(index: Tensor) -> None:
    if index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"index must be int32 or int64, not {index.dtype}")


def row_numbers(index: Tensor, sizes: Sequence[int]) -> Tensor:
    """Flatten coordinates [..., len(sizes)] into int64 row numbers [n] of an array shaped `sizes`.

    Negative coordinates wrap. Each axis is checked by itself.
    """
    coordinates = index.reshape(index.shape[:-1].numel(), len(sizes)).long()
    rows = None
    for axis, size in enumerate(sizes):
        column = coordinates[:, axis]
        if len(column):
            lowest, highest = (int(bound) for bound in column.aminmax())
            if lowest < -size or highest >= size:
                raise _out_of_bounds(index, axis, size)
            if lowest < 0:
                column = column.remainder(size)
        rows = column if rows is None else rows * size + column
    return coordinates.new_zeros(len(coordinates)) if rows is None else rows


def _out_of_bounds(index: Tensor, axis: int, size: int) -> IndexError:
    column = index[..., axis].long()
    place = [*((column < -size) | (column >= size)).nonzero()[0].tolist(), axis]
    return IndexError(
        f"index{place} is {int(index[tuple(place)])}, out of bounds for axis {axis} of size {size}"
    )
