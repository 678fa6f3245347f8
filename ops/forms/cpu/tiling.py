"""Cutting the rows of every size into tiles, and dealing those to threads."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ops.forms.flow import Index, Key, Size
from ops.kernels.threads import available_threads

# Of all that a chain computes for a tile. A stage touches about a third, which fits a second-level cache.
TILE_BYTES = 1 << 20
THREAD_BYTES = 3 << 17  # less work than this takes about as long as waking a thread
_PARTITIONS_PER_THREAD = 2  # with several, a thread on a faster core takes more
_COPIED_BYTES = 1 << 26  # the most that those further partitions may add


@dataclass(frozen=True)
class Cost:
    """Numbers per row of each size."""

    computed: Mapping[Size, int]
    shared: Mapping[Size, int]  # read across tiles, so each partition needs a copy of their gradients


@dataclass(frozen=True, eq=False)
class Tiling:
    """Each partition is the same number of consecutive tiles, which one thread takes."""

    sizes: Mapping[Size, int]
    dtype: torch.dtype
    partitions: int
    bounds: np.ndarray  # [tiles + 1, sizes], rising from zero to each size


def tile(
    sizes: Mapping[Size, int],
    dtype: torch.dtype,
    cost: Cost,
    inputs: Mapping[Key, Tensor],
    index: Index | None,
) -> Tiling:
    """Cut the rows so that each tile of `index` points into the same tile."""
    work, shared = (
        dtype.itemsize * sum(sizes[size] * width for size, width in widths.items())
        for widths in (cost.computed, cost.shared)
    )
    partitions = max(min(available_threads(), work // THREAD_BYTES), 1)
    if partitions > 1:
        affordable = min(2 * work // 3, _COPIED_BYTES) // (partitions * max(shared, THREAD_BYTES))
        partitions *= min(max(affordable, 1), _PARTITIONS_PER_THREAD)
    tiles = partitions * max(round(work / (partitions * TILE_BYTES)), 1)
    bounds = np.arange(tiles + 1)[:, None] * np.array([*sizes.values()], np.int64) // tiles
    if index is not None and index.sorted_into and tiles > 1 and sizes[index.rows]:
        items, rows = (bounds[1:-1, [*sizes].index(size)] for size in (index.rows, index.sorted_into))
        values = inputs[index].numpy()
        # Items and rows both cost time. The bounds must be safe even if the index is not as promised.
        by_items = np.minimum(np.maximum(values[items], 0), sizes[index.sorted_into])
        rows[:] = np.sort((rows + by_items) // 2)
        items[:] = np.sort(values.searchsorted(rows))
    return Tiling(sizes, dtype, partitions, bounds)
