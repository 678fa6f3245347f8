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


@dataclass(frozen=True, eq=False)
class Tiling:
    """Each thread takes the same number of consecutive tiles."""

    sizes: Mapping[Size, int]
    dtype: torch.dtype
    threads: int
    bounds: np.ndarray  # [tiles + 1, sizes], rising from zero to each size


def tile(
    sizes: Mapping[Size, int],
    dtype: torch.dtype,
    widths: Mapping[Size, int],
    inputs: Mapping[Key, Tensor],
    index: Index | None,
) -> Tiling:
    """Cut work that computes `widths` numbers per row, so that each tile of `index` points into itself."""
    work = dtype.itemsize * sum(sizes[size] * width for size, width in widths.items())
    threads = max(min(available_threads(), work // THREAD_BYTES), 1)
    tiles = threads * max(round(work / (threads * TILE_BYTES)), 1)
    bounds = np.arange(tiles + 1)[:, None] * np.array([*sizes.values()]) // tiles
    if index is not None and index.sorted_into and tiles > 1 and sizes[index.rows]:
        items, rows = (bounds[1:-1, [*sizes].index(size)] for size in (index.rows, index.sorted_into))
        values = inputs[index].numpy()
        # Items and rows both cost time. The bounds must be safe even if the index is not as promised.
        by_items = np.minimum(np.maximum(values[items], 0), sizes[index.sorted_into])
        rows[:] = np.sort((rows + by_items) // 2)
        items[:] = np.sort(values.searchsorted(rows))
    return Tiling(sizes, dtype, threads, bounds)
