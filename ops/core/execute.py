"""The values of a gather and of a scatter: by our kernels on the CPU, and by torch's elsewhere.

An index [..., depth] addresses slices of a table; the updates are [..., *slice].
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ops.core.indexing import check_coordinates, flatten_index, out_of_bounds
from ops.kernels import rows as native
from ops.kernels.memory import allocate, duplicate

HALVES = (torch.float16, torch.bfloat16)


def gather(table: Tensor, index: Tensor) -> Tensor:
    depth = index.shape[-1]
    sizes, shape = table.shape[:depth], index.shape[:-1] + table.shape[depth:]
    check_coordinates(index, sizes)
    if not (table.is_cpu and index.is_cpu):
        return _torch_gather(table, index)
    if not table.is_contiguous() and 8 * math.prod(shape) < table.numel():
        return _torch_gather(table, index)  # copying the whole table would cost more than the gather
    result = allocate(shape, table.dtype)
    if not native.gather(table.contiguous(), _native_rows(index, sizes), result, depth):
        raise out_of_bounds(index, sizes)
    return result


def scatter(
    base: Tensor | None, index: Tensor, updates: Tensor, shape: Sequence[int], reduce: str, include_self: bool
) -> Tensor:
    """A `base` of None stands for zeros of `shape`."""
    dtype = updates.dtype
    if base is not None and (base.shape != tuple(shape) or base.dtype != dtype):
        raise ValueError(
            f"the base is {base.dtype} of shape {list(base.shape)}, not {dtype} of {list(shape)}"
        )
    wide = torch.float32 if dtype in HALVES and reduce != "assign" else dtype
    if base is not None and base.is_cpu and wide is dtype and base.is_contiguous():
        table = duplicate(base)
    else:
        table = allocate(shape, wide) if updates.is_cpu else updates.new_empty(shape, dtype=wide)
        table = table.zero_() if base is None else table.copy_(base)
    scatter_into(table, index, updates, reduce, include_self)
    return table if wide is dtype else table.to(dtype)


def scatter_into(table: Tensor, index: Tensor, updates: Tensor, reduce: str, include_self: bool) -> None:
    """Update the contiguous `table`. If the index is out of bounds, it may be left half done."""
    depth = index.shape[-1]
    sizes = table.shape[:depth]
    check_coordinates(index, sizes)
    if updates.shape != index.shape[:-1] + table.shape[depth:]:
        raise ValueError(
            f"updates of shape {list(updates.shape)} do not fit an index of shape {list(index.shape)} "
            f"into shape {list(table.shape)}"
        )
    if not (table.is_cpu and index.is_cpu and updates.is_cpu) or (reduce == "prod" and table.is_complex()):
        return _torch_scatter(table, index, updates, reduce, include_self)
    rows = _native_rows(index, sizes)
    if not include_self and reduce != "assign":
        start = 0 if reduce == "sum" else native.neutral_value(reduce, table.dtype)
        neutral = table.new_full((), start).expand(updates.shape)
        native.scatter(table, rows, neutral, depth, "assign")
    if not native.scatter(table, rows, updates, depth, reduce):
        raise out_of_bounds(index, sizes)
    return None


def _native_rows(index: Tensor, sizes: Sequence[int]) -> Tensor:
    """The kernels check and wrap single coordinates themselves, which saves a pass."""
    return index.contiguous() if len(sizes) == 1 else flatten_index(index, sizes)


def _torch_gather(table: Tensor, index: Tensor) -> Tensor:
    sizes = table.shape[: index.shape[-1]]
    rows = flatten_index(index, sizes).flatten()
    inner = table.shape[len(sizes) :]
    result = table.new_empty(index.shape[:-1] + inner)  # not a view, which autograd would keep read-only
    torch.index_select(
        table.detach().reshape(math.prod(sizes), *inner), 0, rows, out=result.view(len(rows), *inner)
    )
    return result


def _torch_scatter(table: Tensor, index: Tensor, updates: Tensor, reduce: str, include_self: bool) -> None:
    depth = index.shape[-1]
    rows = flatten_index(index, table.shape[:depth]).flatten()
    table = table.view(math.prod(table.shape[:depth]), math.prod(table.shape[depth:]))
    updates = updates.reshape(len(rows), table.shape[1]).to(table.dtype)
    if reduce == "assign":
        # torch leaves it to chance which duplicate wins, so all of them write the last one's value.
        order = torch.arange(len(rows), device=rows.device)
        last = order.new_zeros(len(table)).scatter_reduce_(0, rows, order, "amax")
        table.index_copy_(0, rows, updates[last[rows]])
        return
    if table.dtype is torch.bool:  # CUDA reduces bytes, but not truth values
        table, updates = table.view(torch.uint8), updates.view(torch.uint8)
        reduce = {"sum": "amax", "prod": "amin"}.get(reduce, reduce)
    if reduce in ("amax", "amin"):
        table.scatter_reduce_(0, rows[:, None].expand_as(updates), updates, reduce, include_self=include_self)
    elif reduce == "sum":
        (table if include_self else table.index_fill_(0, rows, 0)).index_add_(0, rows, updates)
    else:
        rows, products = _products_by_row(rows, updates)
        table.index_copy_(0, rows, table[rows] * products if include_self else products)


def _products_by_row(rows: Tensor, updates: Tensor) -> tuple[Tensor, Tensor]:
    """The sorted `rows`, each with the product of all its updates, by a scan that doubles its reach.

    Atomic products do not exist for every dtype, and would come in any order.
    """
    rows, order = rows.sort(stable=True)
    products, reach = updates[order], 1
    while reach < len(rows):
        is_same = (rows[reach:] == rows[:-reach])[:, None]
        products[reach:] = torch.where(is_same, products[:-reach] * products[reach:], products[reach:])
        reach *= 2
    return rows, products[torch.searchsorted(rows, rows, right=True) - 1]
