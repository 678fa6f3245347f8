"""Fresh CPU tensors for kernels to fill."""

import ctypes
import mmap
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
_CPU = torch.device("cpu")


def allocate(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """`torch.empty`. A large tensor asks for huge pages: faulting in small ones costs more than a gather."""
    tensor = torch.empty(size=shape, dtype=dtype, device=_CPU)
    if tensor.nbytes >= 2 * _HUGE_PAGE and sys.platform == "linux":
        skipped = -tensor.data_ptr() % _HUGE_PAGE
        length = (tensor.nbytes - skipped) // _HUGE_PAGE * _HUGE_PAGE
        _madvise(tensor.data_ptr() + skipped, length, mmap.MADV_HUGEPAGE)  # mere advice, so it may fail
    return tensor


def duplicate(tensor: Tensor) -> Tensor:
    """A copy of a contiguous tensor."""
    if tensor.nbytes < 2 * _HUGE_PAGE:
        return tensor.clone()
    return allocate(tensor.shape, tensor.dtype).copy_(tensor)


if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
