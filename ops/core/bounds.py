"""Putting off the verdict on a device's indices, as asking for it makes the host wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_flag: ContextVar[Tensor | None] = ContextVar("flag", default=None)


def new_flag(device: torch.device) -> Tensor:
    return torch.zeros((), dtype=torch.int32, device=device)


@contextmanager
def deferred(flag: Tensor) -> Iterator[None]:
    """Within the block, a bad index on the device of `flag` sets it to one instead of raising.

    Nothing outside the operands is touched, but the results are then meaningless.
    """
    token = _flag.set(flag)
    try:
        # Otherwise autograd runs a device's backward passes on a thread of its own, which has no flag.
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        _flag.reset(token)


def deferring(device: torch.device) -> Tensor | None:
    flag = _flag.get()
    return flag if flag is not None and flag.device == device else None
