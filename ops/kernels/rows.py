"""Gathering and scattering rows of CPU tensors through generated kernels.

A table is contiguous, and its first `depth` axes count its rows. `rows` is a contiguous int32 or int64
tensor with one entry per item. Shapes must have been checked; indices are checked here.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ops.kernels.compiler import Kernel, host
from ops.kernels.memory import allocate
from ops.kernels.row_source import GATHER, WIDEST_UNROLLED, flatten_source, row_source
from ops.kernels.threads import available_threads, run_together

_BYTES_PER_THREAD = 200_000  # less work than this is done sooner than a thread wakes
_ITEM_OVERHEAD = 16  # the cost of an index, in bytes of a row
_CONVERTED_BYTES = 4 << 20  # updates that must be copied or converted go in pieces of this size
_UNITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_BOOLEAN = {"sum": "amax", "prod": "amin"}
_MERGES: dict[str, Callable[..., Tensor]] = {
    "sum": torch.add,
    "prod": torch.mul,
    "amax": torch.maximum,
    "amin": torch.minimum,
}


def flatten(coordinates: Tensor, sizes: Sequence[int]) -> Tensor | None:
    """Contiguous coordinates [..., len(sizes)] as int64 row numbers [...]; None if one is out of bounds."""
    rows = allocate(coordinates.shape[:-1], torch.int64)
    kernel = _flatten_kernel(len(sizes), coordinates.dtype)
    return None if kernel(rows.numel(), coordinates.data_ptr(), rows.data_ptr(), *sizes) else rows


def gather(table: Tensor, rows: Tensor, result: Tensor, depth: int) -> bool:
    """Fill the contiguous `result`. Returns False if an index is out of bounds."""
    size, width = _dimensions(table, depth)
    kernel, units = _kernel(GATHER, table.dtype, width, rows.dtype)
    call = (rows.numel(), rows.data_ptr(), size, table.data_ptr(), result.data_ptr(), units)
    row_bytes = width * table.itemsize
    threads = _threads(call[0], row_bytes)
    if threads == 1:
        return not kernel(*call)
    return run_together(kernel, _shares(call, rows.itemsize, row_bytes, [table] * threads))


def scatter(table: Tensor, rows: Tensor, updates: Tensor, depth: int, reduce: str) -> bool:
    """Reduce `updates`, of any layout, into `table`. Returns False if an index is out of bounds."""
    if updates.dtype != table.dtype or not updates.is_contiguous():
        return all(
            scatter(table, *piece, depth, reduce) for piece in _dense_pieces(rows, updates, table, depth)
        )
    size, width = _dimensions(table, depth)
    kernel, units = _kernel(reduce, table.dtype, width, rows.dtype)
    call = (rows.numel(), rows.data_ptr(), size, table.data_ptr(), updates.data_ptr(), units)
    row_bytes = width * table.itemsize
    # Each further thread fills a table of its own, which pays only if that is small beside its share.
    threads = min(_threads(call[0], row_bytes), call[0] // (4 * size + 1))
    if threads <= 1 or reduce == "assign":
        return not kernel(*call)
    spares = (
        allocate((threads - 1, *table.shape), table.dtype).fill_(neutral_value(reduce, table.dtype)).unbind()
    )
    in_bounds = run_together(kernel, _shares(call, rows.itemsize, row_bytes, [table, *spares]))
    for spare in spares:
        _MERGES[reduce](table, spare, out=table)
    return in_bounds


def neutral_value(reduce: str, dtype: torch.dtype) -> float:
    """The value that changes nothing under `reduce`."""
    if reduce in ("sum", "prod") or dtype == torch.bool:
        return reduce in ("prod", "amin")
    low, high = (
        (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    )
    return low if reduce == "amax" else high


def _dimensions(table: Tensor, depth: int) -> tuple[int, int]:
    shape = tuple(table.shape)
    return math.prod(shape[:depth]), math.prod(shape[depth:])


def _threads(count: int, row_bytes: int) -> int:
    wanted = count * (row_bytes + _ITEM_OVERHEAD) // _BYTES_PER_THREAD
    return 1 if wanted <= 1 else min(wanted, available_threads())


def _shares(
    call: Sequence[int], index_bytes: int, row_bytes: int, tables: Sequence[Tensor]
) -> list[Sequence[int]]:
    """One call per table, each for an equal run of the items."""
    count, index, size, _, items, width = call
    bounds = itertools.pairwise(count * part // len(tables) for part in range(len(tables) + 1))
    return [
        (stop - start, index + start * index_bytes, size, table.data_ptr(), items + start * row_bytes, width)
        for (start, stop), table in zip(bounds, tables, strict=True)
    ]


def _dense_pieces(
    rows: Tensor, updates: Tensor, table: Tensor, depth: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Runs of the items, contiguous and in the table's dtype, without a copy of them all at once."""
    if updates.dim() == table.dim() - depth:  # a single item
        updates = updates[None]
    rows = rows.view(len(updates), rows.numel() // max(len(updates), 1))
    step = max(_CONVERTED_BYTES * len(updates) // max(updates.numel() * table.itemsize, 1), 1)
    for some_rows, some in zip(rows.split(step), updates.split(step), strict=True):
        yield some_rows, allocate(some.shape, table.dtype).copy_(some.detach())


@functools.lru_cache(maxsize=4096)
def _kernel(operation: str, dtype: torch.dtype, width: int, index_dtype: torch.dtype) -> tuple[Kernel, int]:
    """The kernel for such rows, and their width in the units that it works in."""
    row_bytes = width * dtype.itemsize
    if operation in (GATHER, "assign"):
        dtype = _UNITS[min(dtype.itemsize, 8)]
    elif dtype == torch.bool:
        dtype, operation = torch.uint8, _BOOLEAN.get(operation, operation)
    else:
        dtype = dtype.to_real()  # complex numbers come here only to be added
    units = row_bytes // dtype.itemsize
    return _compiled(operation, dtype, units if row_bytes <= WIDEST_UNROLLED else None, index_dtype), units


@functools.cache
def _compiled(operation: str, dtype: torch.dtype, width: int | None, index_dtype: torch.dtype) -> Kernel:
    return Kernel(row_source(operation, dtype, width, index_dtype, host()))


@functools.cache
def _flatten_kernel(depth: int, index_dtype: torch.dtype) -> Kernel:
    return Kernel(flatten_source(depth, index_dtype))
