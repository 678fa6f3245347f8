"""Choosing the device, and moving records of tensors to it."""

import dataclasses
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from forcefield.errors import InputError, RunError
from forcefield.schema import device_name
from ops.kernels.triton_kernel import obstacle

logger = logging.getLogger(__name__)

HOST = torch.device("cpu")
_GPU_BATCH = 8  # times the work that the CPU takes at once
_Record = TypeVar("_Record", bound=Any)


def chosen_device(name: object, usual_gpu: int | None = None) -> torch.device:
    """`usual_gpu` is the one that a name without a number stands for; by default, torch's current one."""
    name = device_name(str(name))
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return HOST
    if not torch.cuda.is_available():
        raise InputError(f"The device is {name}, but torch {torch.__version__} sees no CUDA GPU. Choose cpu.")
    if reason := obstacle():
        if name != "auto":
            raise InputError(f"The GPU cannot be used, as {reason}")
        logger.warning("The GPU is not used, as %s", reason)
        return HOST
    number = int(name.partition(":")[2] or (torch.cuda.current_device() if usual_gpu is None else usual_gpu))
    if number >= torch.cuda.device_count():
        raise InputError(
            f"GPU {number} is needed, but torch sees {torch.cuda.device_count()}, counted from 0. Start at "
            "most one process per GPU, or choose another device, such as cpu."
        )
    return torch.device("cuda", number)


def batch_limit(on_host: int, device: torch.device) -> int:
    return on_host if device.type == "cpu" else _GPU_BATCH * on_host


def moved(record: _Record, device: torch.device) -> _Record:
    """A dataclass with all its tensors there. A copy to a GPU does not wait for the work before it."""

    def move(tensor: Tensor) -> Tensor:
        if device.type == "cuda" and tensor.is_cpu and not tensor.requires_grad:
            return tensor.contiguous().pin_memory().to(device, non_blocking=True)
        return tensor.to(device)

    changes: dict[str, Any] = {}
    for name, value in vars(record).items():
        if isinstance(value, Tensor):
            changes[name] = move(value)
        elif dataclasses.is_dataclass(value):
            changes[name] = moved(value, device)
    return dataclasses.replace(record, **changes)


def tensors_in(record: Any) -> Iterator[Tensor]:
    """Those that `moved` moves."""
    for value in vars(record).values():
        if isinstance(value, Tensor):
            yield value
        elif dataclasses.is_dataclass(value):
            yield from tensors_in(value)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(f"The GPU has run out of memory. {advice}") from error
