"""Running extremes. The values are a gather at the running positions, so they share its derivatives."""

from collections.abc import Callable

import torch
from torch import Tensor

from ops.along_axis import take_along_axis
from ops.arguments import check_tensor, checked_axis, checked_reduction

_INDEX_DTYPES = {"int32": torch.int32, "int64": torch.int64}


def cummax(x: Tensor, axis: int | None = None, dtype: str | torch.dtype = "int64") -> tuple[Tensor, Tensor]:
    """The running maximum along `axis`, or of all entries in order, and its indices as `dtype`."""
    return _running(torch.cummax, x, axis, dtype)


def cummin(x: Tensor, axis: int | None = None, dtype: str | torch.dtype = "int64") -> tuple[Tensor, Tensor]:
    """The running minimum along `axis`, or of all entries in order, and its indices as `dtype`."""
    return _running(torch.cummin, x, axis, dtype)


def _running(scan: Callable, x: Tensor, axis: int | None, dtype: str | torch.dtype) -> tuple[Tensor, Tensor]:
    check_tensor(x, "x")
    checked_reduction("amax", x.dtype)
    index_dtype = _INDEX_DTYPES.get(dtype) if isinstance(dtype, str) else dtype
    if index_dtype not in (torch.int32, torch.int64):
        raise TypeError(f"dtype must be int32 or int64, not {dtype}")
    if axis is None:
        x, axis = x.reshape(x.numel()), 0
    axis = checked_axis(axis, x.dim())
    indices = scan(x.detach(), axis)[1]
    return take_along_axis(x, indices, axis, broadcast=False), indices.to(index_dtype)
