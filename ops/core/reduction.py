"""A checked request for a scatter, which every public scatter comes down to, and the ways to deliver it."""

import dataclasses
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ops.core import execute
from ops.core.indexing import COORDINATES, row_numbers
from ops.core.primitive import are_plain, are_traced, need_derivatives
from ops.core.slices import hit_counts, scatter_slices

_COPY_COST = 16  # entries of `x` that are copied in about the time of finding one update's place
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


@dataclass(slots=True)
class Scatter:
    """`index` [..., depth] addresses slices of `x` reshaped to `layout`; `updates` is [..., *slice]."""

    x: Tensor
    index: Tensor
    updates: Tensor
    reduce: str = "sum"
    include_self: bool = True
    layout: tuple[int, ...] | None = None  # None: the shape of `x`

    def result(self, out: Tensor | None = None) -> Tensor:
        if out is not None:
            return self.in_place() if out is self.x else deliver(self._unshared().result(), out)
        table = self.x if self.layout is None else self.x.reshape(self.layout)
        if self.reduce == "mean":
            table = _mean(table, self.index, self.updates, self.include_self)
        else:
            table = scatter_slices(
                table, self.index, self.updates, table.shape, self.reduce, self.include_self
            )
        return table if self.layout is None else table.reshape(self.x.shape)

    def in_place(self) -> Tensor:
        """Update `x` at a cost that follows the updates; or raise, having written nothing."""
        x, updates, tensors = self.x, self.updates, (self.x, self.index, self.updates)
        if are_traced(tensors) or not _is_writable(x):
            return x.copy_(self._unshared().result())
        is_direct = (
            are_plain(tensors)
            and not need_derivatives(tensors)
            and x.is_contiguous()
            and self.reduce != "mean"
            and (x.dtype not in execute.HALVES or self.reduce == "assign")
        )
        if not is_direct and x.numel() <= _COPY_COST * updates.numel():
            return x.copy_(self._unshared().result())
        layout, depth = self.layout or tuple(x.shape), self.index.shape[-1]
        rows = row_numbers(self.index, layout[:depth], COORDINATES)[..., None]
        if not is_direct:
            return self._through_touched_slices(rows, x.dim() - len(layout[depth:]))
        if _overlap(updates, x):
            updates = updates.clone()
        torch.autograd.graph.increment_version(x)
        table = x.detach().view(math.prod(layout[:depth]), *layout[depth:])
        execute.scatter_into(table, rows, updates, self.reduce, self.include_self)
        return x

    def _through_touched_slices(self, rows: Tensor, depth: int) -> Tensor:
        """Scatter into a copy of those alone, and put it back. `rows` count through `depth` axes of `x`."""
        x, updates = self.x if depth else self.x[None], self.updates
        if signed := _SIGNED.get(x.dtype):  # these are only ever assigned, which torch cannot do by index
            x, updates = x.view(signed), updates.view(signed)
        touched, places = rows.unique(return_inverse=True)
        sizes = x.shape[: max(depth, 1)]
        at = tuple(touched // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))
        x[at] = Scatter(x[at], places, updates, self.reduce, self.include_self)._unshared().result()
        return self.x

    def _unshared(self) -> "Scatter":
        """The derivatives of a product or an extreme need the inputs, which the result may overwrite."""
        if self.reduce not in ("prod", "amax", "amin"):
            return self
        return dataclasses.replace(self, x=self.x.clone(), updates=self.updates.clone())


def deliver(result: Tensor, out: Tensor) -> Tensor:
    if not isinstance(out, Tensor) or out.dtype != result.dtype:
        raise TypeError(
            f"out must be a tensor of {result.dtype}, not {getattr(out, 'dtype', type(out).__name__)}"
        )
    if out.device != result.device:
        raise ValueError(f"out is on {out.device}, but the result is on {result.device}")
    if out.shape != result.shape:
        if out.numel():
            raise ValueError(f"out has shape {list(out.shape)}, but the result has {list(result.shape)}")
        out.resize_(result.shape)
    return out.copy_(result)


def _is_writable(x: Tensor) -> bool:
    """If not, `copy_` knows what to do: it refuses an expanded tensor, for one."""
    is_expanded = 0 in x.stride() and any(
        size > 1 and not step for size, step in zip(x.shape, x.stride(), strict=True)
    )
    return not (is_expanded or x.is_meta or (x.is_inference() and not torch.is_inference_mode_enabled()))


def _overlap(first: Tensor, second: Tensor) -> bool:
    """Judged by addresses, as two storages can share memory through numpy."""
    one, other = first.untyped_storage(), second.untyped_storage()
    return (
        one.data_ptr() < other.data_ptr() + other.nbytes()
        and other.data_ptr() < one.data_ptr() + one.nbytes()
    )


def _mean(table: Tensor, index: Tensor, updates: Tensor, include_self: bool) -> Tensor:
    is_integer = not (table.is_floating_point() or table.is_complex())
    wide = torch.int64 if is_integer else torch.float32 if table.dtype in execute.HALVES else table.dtype
    sums = scatter_slices(table.to(wide), index, updates.to(wide), table.shape, "sum", include_self)
    counts = (hit_counts(index, table.shape) + int(include_self)).clamp(min=1)
    means = torch.div(sums, counts, rounding_mode="floor") if is_integer else sums / counts
    if table.is_complex():  # even a division by one spoils a complex infinity
        means = torch.where(counts == 1, sums, means)
    return means.to(table.dtype)
