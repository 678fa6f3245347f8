"""Cutting the rows of every size into tiles, and dealing those to threads."""

import array
import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ops.forms.cpu import driver
from ops.forms.flow import Index, Size
from ops.kernels.compiler import Recipe, loaded
from ops.kernels.threads import available_threads

# Of all that a chain computes for a tile. A stage touches about a third, which fits a second-level cache.
TILE_BYTES = 1 << 20
THREAD_BYTES = 3 << 17  # less work than this takes about as long as waking a thread
LARGE_BYTES = 1 << 31  # from which a call saves memory rather than time
_PARTITIONS_PER_THREAD = 2  # with several, a thread on a faster core takes more
_COPIED_BYTES = 1 << 26  # the most that those further partitions may add

CUTTING = Recipe(driver.cutting)


class Tiling(NamedTuple):
    """Each partition is the same number of consecutive tiles, which one thread takes."""

    sizes: Sequence[Size]
    counts: array.array  # [sizes] of rows
    dtype: torch.dtype
    tiles: int
    partitions: int
    bounds: array.array  # [tiles + 1, sizes], rising from zero to each count
    is_large: bool


class Tiler:
    """The costs are in bytes per row of each size. What is `shared` is read across tiles.

    Each tile of the sorted `index` points into the same tile.
    """

    def __init__(
        self,
        sizes: Sequence[Size],
        dtype: torch.dtype,
        computed: Sequence[int],
        shared: Sequence[int],
        index: Index | None,
    ) -> None:
        self.sizes, self.dtype, self.computed, self._shared, self.index = (
            sizes,
            dtype,
            computed,
            shared,
            index,
        )
        self.columns = (sizes.index(index.rows), sizes.index(index.sorted_into)) if index else (0, 0)
        self._cut = loaded(CUTTING)

    def __call__(self, counts: Sequence[int], index_address: int, last: Tiling | None = None) -> Tiling:
        """The `last` tiling is changed in place and returned, if it has the right tiles and partitions."""
        work = sum(map(operator.mul, counts, self.computed))
        partitions = min(available_threads(), work // THREAD_BYTES) or 1
        if partitions > 1:  # each needs a copy of the gradients of what is shared
            shared = max(sum(map(operator.mul, counts, self._shared)), THREAD_BYTES)
            affordable = min(2 * work // 3, _COPIED_BYTES) // (partitions * shared)
            partitions *= min(max(affordable, 1), _PARTITIONS_PER_THREAD)
        tiles, rows = partitions * (round(work / (partitions * TILE_BYTES)) or 1), array.array("q", counts)
        if last and (last.tiles, last.partitions, last.is_large) == (tiles, partitions, work > LARGE_BYTES):
            last.counts[:] = rows
        else:
            last = Tiling(
                self.sizes, rows, self.dtype, tiles, partitions, rows * (tiles + 1), work > LARGE_BYTES
            )
        self._cut(
            len(rows),
            tiles,
            rows.buffer_info()[0],
            last.bounds.buffer_info()[0],
            index_address,
            *self.columns,
        )
        return last
