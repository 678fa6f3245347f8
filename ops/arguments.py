"""Checks that the public ops share. Kernels trust what passes here."""

import operator

import numpy as np
import torch
from torch import Tensor

Scalar = bool | int | float | complex

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_REALS = (torch.float32, torch.float64, torch.float16, torch.bfloat16, *_INTEGERS)
_COMPLEX = (torch.complex64, torch.complex128)
_DTYPES = {
    "sum": (*_REALS, *_COMPLEX, torch.bool),
    "prod": (*_REALS, *_COMPLEX, torch.bool),
    "mean": (*_REALS, *_COMPLEX),
    "amax": (*_REALS, torch.bool),
    "amin": (*_REALS, torch.bool),
}
_ALIASES = {"add": "sum", "mul": "prod", "multiply": "prod"}


def check_tensor(value: object, name: str) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(value).__name__}")
    if value.layout != torch.strided or value.is_quantized or value.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse, quantised or nested one")


def checked_index(index: Tensor, like: Tensor) -> Tensor:
    """`index` on the device of `like`. As in torch's indexing, one on the CPU serves any device."""
    check_tensor(index, "the index")
    if index.dtype != torch.int64 and index.dtype != torch.int32:
        raise TypeError(f"the index must be int32 or int64, not {index.dtype}")
    if index.is_cpu:
        return index if like.is_cpu else index.to(like.device)
    if index.device != like.device:
        raise ValueError(f"the index is on {index.device}, but the values are on {like.device}")
    return index


def check_alike(first: Tensor, second: Tensor, first_name: str, second_name: str) -> None:
    check_tensor(first, first_name)
    check_tensor(second, second_name)
    if first.dtype != second.dtype:
        raise TypeError(f"{first_name} is {first.dtype}, but {second_name} is {second.dtype}; convert one")
    if first.device != second.device:
        raise ValueError(f"{first_name} is on {first.device}, but {second_name} is on {second.device}")


def as_source(values: Tensor | Scalar, like: Tensor) -> Tensor:
    """A tensor as it is, and a Python number as a tensor without axes that matches `like`."""
    if isinstance(values, Tensor):
        return values
    if isinstance(values, np.generic):
        values = values.item()
    if not isinstance(values, bool | int | float | complex | torch.SymInt | torch.SymFloat):
        raise TypeError(f"the source must be a torch tensor or a Python number, not {type(values).__name__}")
    if isinstance(values, int | float | complex) and not _can_hold(like.dtype, values):
        raise TypeError(f"{values} is not a value of {like.dtype}")
    return torch.full((), values, dtype=like.dtype, device=like.device)


def _can_hold(dtype: torch.dtype, value: Scalar) -> bool:
    """Whether `dtype` holds `value`, up to the rounding of a float."""
    if dtype.is_complex or isinstance(value, complex):
        return dtype.is_complex
    if dtype.is_floating_point:
        return not torch.finfo(dtype).max < abs(value) < float("inf")
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low <= value <= high and value == int(value)


def checked_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front. A tensor without axes counts as having one."""
    axis, rank = operator.index(axis), max(rank, 1)
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(
            axis, rank
        )  # both an IndexError, as in torch, and a ValueError, as in Paddle
    return axis % rank


def checked_reduction(reduce: str, dtype: torch.dtype) -> str:
    """The one name of a reduction that is defined for `dtype`."""
    reduce = _ALIASES.get(reduce, reduce)
    if reduce == "assign":
        return reduce
    if reduce not in _DTYPES:
        raise ValueError(
            f"reduce must be one of {', '.join(['assign', *_DTYPES, *_ALIASES])}, not {reduce!r}"
        )
    if dtype not in _DTYPES[reduce]:
        raise TypeError(f"{reduce} is not defined for {dtype}")
    return reduce
