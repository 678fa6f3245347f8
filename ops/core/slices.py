"""The gather and the scatter-reduce. Each one's derivative is made of the other."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ops.core import execute
from ops.core.indexing import COORDINATES, row_numbers
from ops.core.primitive import Primitive, batch_first
from ops.core.products import product_of_others

Linear = Callable[[Tensor], Tensor]


def scatter_sum(base: Tensor | None, index: Tensor, updates: Tensor, shape: Sequence[int]) -> Tensor:
    return scatter_slices(base, index, updates, shape, "sum", True)


def hit_counts(index: Tensor, shape: Sequence[int]) -> Tensor:
    """How many updates each slice of a table of `shape` gets, as int64 that broadcasts to `shape`."""
    depth = index.shape[-1]
    counts = scatter_sum(None, index, index.new_ones(index.shape[:-1], dtype=torch.int64), shape[:depth])
    return _trailing(counts, len(shape) - depth)


def _trailing(tensor: Tensor, count: int) -> Tensor:
    return tensor.reshape((*tensor.shape, *[1] * count))


def _with_batch_coordinate(index: Tensor, axis: int | None, size: int) -> Tensor:
    """Make each member of a batch address its own table."""
    index = batch_first(index, axis, size).long()
    member = _trailing(torch.arange(size, device=index.device), index.dim() - 1)
    return torch.cat([member.expand(*index.shape[:-1], 1), index], dim=-1)


class _Gather:
    schema = "gather(Tensor table, Tensor index) -> Tensor"
    compute = staticmethod(execute.gather)

    @staticmethod
    def describe(table: Tensor, index: Tensor) -> Tensor:
        return table.new_empty((*index.shape[:-1], *table.shape[index.shape[-1] :]))

    @staticmethod
    def batch(size: int, axes: Sequence[Any], table: Tensor, index: Tensor) -> Tensor:
        if axes[0] is None:
            return gather_slices(table, index.movedim(axes[1], 0))
        return gather_slices(table.movedim(axes[0], 0), _with_batch_coordinate(index, axes[1], size))

    @staticmethod
    def keep(result: Tensor, table: Tensor, index: Tensor) -> tuple:
        return (index,), (table.shape,)

    @staticmethod
    def backward(
        gradient: Tensor, wanted: Sequence[bool], kept: Sequence[Tensor], shape: Sequence[int]
    ) -> tuple:
        return scatter_sum(None, kept[0], gradient, shape), None

    @staticmethod
    def push_forward(tangents: Sequence[Tensor], kept: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        return gather_slices(tangents[0], kept[0])


class _Scatter:
    """`reduce` is sum, prod, amax, amin or assign. Only a sum may have None, meaning zeros, as its base."""

    schema = (
        "scatter(Tensor? base, Tensor index, Tensor updates, SymInt[] shape, str reduce, bool include_self) "
        "-> Tensor"
    )
    compute = staticmethod(execute.scatter)

    @staticmethod
    def describe(
        base: Tensor | None, index: Tensor, updates: Tensor, shape: Sequence[int], *_: Any
    ) -> Tensor:
        return updates.new_empty(shape)

    @staticmethod
    def batch(
        size: int,
        axes: Sequence[Any],
        base: Tensor | None,
        index: Tensor,
        updates: Tensor,
        shape: Sequence[int],
        *mode: Any,
    ) -> Tensor:
        if base is not None:
            base = batch_first(base, axes[0], size)
        index, updates = _with_batch_coordinate(index, axes[1], size), batch_first(updates, axes[2], size)
        return scatter_slices(base, index, updates, (size, *shape), *mode)

    @staticmethod
    def keep(
        result: Tensor,
        base: Tensor | None,
        index: Tensor,
        updates: Tensor,
        shape: Sequence[int],
        reduce: str,
        include_self: bool,
    ) -> tuple:
        kept = (index,) if reduce in ("sum", "assign") else (index, base, updates)
        return kept, (shape, reduce, include_self)

    @staticmethod
    def backward(
        gradient: Tensor, wanted: Sequence[bool], kept: Sequence[Tensor], shape: Sequence[int], *mode: Any
    ) -> tuple:
        index = kept[0]
        if mode == ("sum", True):  # the same as below, without its overhead
            for_updates = gather_slices(gradient, index) if wanted[2] else None
            return gradient if wanted[0] else None, None, for_updates, None, None, None
        by_base, by_updates = _partial_derivatives(kept, shape, *mode, conjugate=True)
        for_base = by_base(gradient).to(gradient.dtype) if wanted[0] else None
        for_updates = by_updates(gather_slices(gradient, index)).to(gradient.dtype) if wanted[2] else None
        return for_base, None, for_updates, None, None, None

    @staticmethod
    def push_forward(
        tangents: Sequence[Any], kept: Sequence[Tensor], shape: Sequence[int], *mode: Any
    ) -> Tensor:
        by_base, by_updates = _partial_derivatives(kept, shape, *mode, conjugate=False)
        of_base, _, of_updates, *_ = tangents
        if of_updates is None:
            return by_base(of_base).to(of_base.dtype, copy=True)
        start = None if of_base is None else by_base(of_base)
        return scatter_sum(start, kept[0], by_updates(of_updates), shape).to(of_updates.dtype)


gather_slices = Primitive(_Gather)
scatter_slices = Primitive(_Scatter)


def _partial_derivatives(
    kept: Sequence[Tensor], shape: Sequence[int], reduce: str, include_self: bool, *, conjugate: bool
) -> tuple[Linear, Linear]:
    """Multiplication by each entry's effect on its place in the result: for the base, and for the updates.

    An entry without effect is masked rather than multiplied by zero, so that infinities do not reach it.
    """
    index, *values = kept
    base_counts = None if include_self and reduce != "assign" else hit_counts(index, shape) == 0
    if reduce == "sum":
        return _linear(base_counts), _linear(None)
    if reduce == "assign":
        return _linear(base_counts), _linear(_is_last(index, shape))
    base, updates = (each.float() if each.dtype in execute.HALVES else each for each in values)
    if reduce == "prod":
        factors = _other_factors(
            base if base_counts is None else torch.where(base_counts, base, 1), index, updates
        )
        of_base, of_updates = (each.conj() if conjugate else each for each in factors)
        return _linear(base_counts, of_base), _linear(None, of_updates)

    base, updates = base.detach(), updates.detach()
    extreme = scatter_slices(base, index, updates, shape, reduce, include_self)
    base_wins, update_wins = _attains(base, extreme), _attains(updates, gather_slices(extreme, index))
    if base_counts is not None:
        base_wins = base_wins & base_counts
    shares = scatter_sum(base_wins.long(), index, update_wins.long(), shape).to(base.dtype).reciprocal()
    return _linear(base_wins, shares), _linear(update_wins, gather_slices(shares, index))


def _linear(mask: Tensor | None, factors: Tensor | None = None) -> Linear:
    def apply(x: Tensor) -> Tensor:
        if factors is not None:  # no change stays no change, even beside an infinite factor
            x = x * torch.where((x == 0) & ~factors.isfinite(), 0, factors)
        return x if mask is None else torch.where(mask, x, 0)

    return apply


def _attains(values: Tensor, extreme: Tensor) -> Tensor:
    return (values == extreme) | values.isnan()  # a NaN that takes part is its place's result


def _is_last(index: Tensor, shape: Sequence[int]) -> Tensor:
    """Whether each update is the last one for its slice."""
    depth = index.shape[-1]
    order = torch.arange(math.prod(index.shape[:-1]), device=index.device).reshape(index.shape[:-1])
    last = scatter_slices(order.new_zeros(shape[:depth]), index, order, shape[:depth], "assign", True)
    return _trailing(gather_slices(last, index) == order, len(shape) - depth)


def _other_factors(base: Tensor, index: Tensor, updates: Tensor) -> tuple[Tensor, Tensor]:
    """For each entry of the base and of the updates, the product of all else that goes to its place."""
    sizes = base.shape[: index.shape[-1]]
    size, count, width = math.prod(sizes), math.prod(index.shape[:-1]), math.prod(base.shape[len(sizes) :])
    rows = torch.cat(
        [torch.arange(size, device=index.device), row_numbers(index, sizes, COORDINATES).reshape(count)]
    )
    factors = torch.cat([base.reshape(size, width), updates.reshape(count, width)])
    others = product_of_others(rows, factors[None])
    return others[:size].reshape(base.shape), others[size:].reshape(updates.shape)
