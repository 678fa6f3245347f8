"""Putting off the verdict on a device's indices, as asking for it makes the host wait."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

# Not per thread, because autograd runs a device's backward passes on a thread of its own.
_flags: dict[torch.device, Tensor] = {}


def new_flag(device: torch.device) -> Tensor:
    return torch.zeros((), dtype=torch.int32, device=device)


@contextmanager
def deferred(flag: Tensor) -> Iterator[None]:
    """Within the block, a bad index on the device of `flag` sets it to one instead of raising.

    Nothing outside the operands is touched, but the results are then meaningless.
    """
    _flags[flag.device] = flag
    try:
        yield
    finally:
        del _flags[flag.device]


def deferring(device: torch.device) -> Tensor | None:
    return _flags.get(device)
