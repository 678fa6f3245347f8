"""Gathering and scattering rows of CPU tensors through generated kernels.

A table is contiguous, and its first `depth` axes count its rows. `rows` is a contiguous int32 or int64
tensor with one entry per item. Shapes must have been checked; indices are checked here.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ops.kernels.compiler import Kernel, host
from ops.kernels.memory import allocate
from ops.kernels.row_source import GATHER, WIDEST_UNROLLED, flatten_source, row_source
from ops.kernels.threads import available_threads, run_together

_BYTES_PER_THREAD = 400_000  # less work than this is done sooner than a thread wakes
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
    return None if kernel(rows.numel(), _address(coordinates), rows.data_ptr(), *sizes) else rows


class Rows(NamedTuple):
    """A kernel, and the sizes of the calls that it serves."""

    kernel: Kernel
    operation: str
    items: int
    size: int  # the table's rows
    units: int  # a row's width, in the numbers that the kernel works with
    row_bytes: int
    index_bytes: int
    useful_threads: int

    def run(self, table: Tensor, rows: Tensor, items: Tensor) -> bool:
        """Move between contiguous `items` and `table`. Returns False if an index is out of bounds."""
        kernel, operation, count, size, units, row_bytes, index_bytes, threads = self
        index_at, items_at, table_at = _address(rows), _address(items), _address(table)
        if threads <= 1 or (threads := min(threads, available_threads())) == 1:
            return not kernel(count, index_at, items_at, table_at, size, units, 0, size)
        if operation != GATHER and row_bytes > WIDEST_UNROLLED:  # each thread takes a range of the table
            calls = [(count, index_at, items_at, table_at, size, units, *run) for run in _runs(size, threads)]
            return run_together(kernel, calls)

        # Each thread takes a run of the items. To scatter them, each further one needs a table of its own.
        spares = []
        if operation != GATHER:
            spares = [
                torch.full_like(table, neutral_value(operation, table.dtype)) for _ in range(threads - 1)
            ]
        tables = [table_at, *(spare.data_ptr() for spare in spares)] if spares else [table_at] * threads
        calls = [
            (
                stop - start,
                index_at + start * index_bytes,
                items_at + start * row_bytes,
                at,
                size,
                units,
                0,
                size,
            )
            for (start, stop), at in zip(_runs(count, threads), tables, strict=True)
        ]
        in_bounds = run_together(kernel, calls)
        for spare in spares:
            _MERGES[operation](table, spare, out=table)
        return in_bounds


@functools.lru_cache(maxsize=1024)
def plan(
    operation: str, shape: torch.Size, dtype: torch.dtype, depth: int, items: int, index_dtype: torch.dtype
) -> Rows:
    """For `items` rows of a table of `shape`. `operation` is GATHER or a reduction."""
    size, row_bytes = math.prod(shape[:depth]), math.prod(shape[depth:]) * dtype.itemsize
    is_wide = row_bytes > WIDEST_UNROLLED
    threads = items * (row_bytes + _ITEM_OVERHEAD) // _BYTES_PER_THREAD
    if operation != GATHER and not is_wide:  # a table per thread pays only if it is small beside its share
        threads = 1 if operation == "assign" else min(threads, items // (4 * size + 1))

    native_operation = operation
    if operation in (GATHER, "assign"):
        dtype = _UNITS[min(dtype.itemsize, 8)]
    elif dtype == torch.bool:
        dtype, native_operation = torch.uint8, _BOOLEAN.get(operation, operation)
    else:
        dtype = dtype.to_real()  # complex numbers come here only to be added
    units = row_bytes // dtype.itemsize
    kernel = _compiled(native_operation, dtype, None if is_wide else units, index_dtype)
    return Rows(kernel, operation, items, size, units, row_bytes, index_dtype.itemsize, threads)


def gather(table: Tensor, rows: Tensor, result: Tensor, depth: int) -> bool:
    """Fill the contiguous `result`. Returns False if an index is out of bounds."""
    return plan(GATHER, table.shape, table.dtype, depth, rows.numel(), rows.dtype).run(table, rows, result)


def scatter(table: Tensor, rows: Tensor, updates: Tensor, depth: int, reduce: str) -> bool:
    """Reduce `updates`, of any layout, into `table`. Returns False if an index is out of bounds."""
    if updates.dtype != table.dtype or not updates.is_contiguous():
        return all(
            scatter(table, *piece, depth, reduce) for piece in _dense_pieces(rows, updates, table, depth)
        )
    return plan(reduce, table.shape, table.dtype, depth, rows.numel(), rows.dtype).run(table, rows, updates)


@functools.cache
def neutral_value(reduce: str, dtype: torch.dtype) -> float:
    """The value that changes nothing under `reduce`."""
    if reduce == "sum" and dtype.is_floating_point:
        return -0.0  # adding 0.0 would change the sign of -0.0
    if reduce in ("sum", "prod") or dtype == torch.bool:
        return reduce in ("prod", "amin")
    low, high = (
        (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    )
    return low if reduce == "amax" else high


def _address(tensor: Tensor) -> int:
    """Sharding and offloading free a tensor's storage and leave its shape."""
    if (
        tensor.nbytes
        and tensor.untyped_storage().nbytes() < tensor.storage_offset() * tensor.itemsize + tensor.nbytes
    ):
        raise RuntimeError(f"the storage of a tensor of shape {list(tensor.shape)} has been freed")
    return tensor.data_ptr()


@functools.lru_cache(maxsize=64)
def _runs(count: int, parts: int) -> list[tuple[int, int]]:
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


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


@functools.cache
def _compiled(operation: str, dtype: torch.dtype, width: int | None, index_dtype: torch.dtype) -> Kernel:
    return Kernel(row_source(operation, dtype, width, index_dtype, host()))


@functools.cache
def _flatten_kernel(depth: int, index_dtype: torch.dtype) -> Kernel:
    return Kernel(flatten_source(depth, index_dtype))
