"""Choosing the device, and moving records of tensors to it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from forcefield.errors import InputError, RunError
from forcefield.storage.schema import device_name
from ops.kernels.triton_kernel import obstacle

logger = logging.getLogger(__name__)

HOST = torch.device("cpu")
_GPU_BATCH = 8  # times the work that the CPU takes at once
_Record = TypeVar("_Record", bound=Any)


def chosen_device(name: object, usual_gpu: int | None = None) -> torch.device:
    """A name without a number stands for torch's current GPU, or for `usual_gpu`.

    That is a process's rank on its machine. Ranks take the GPUs that they see in turn.
    """
    name = device_name(str(name))
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return HOST
    if not torch.cuda.is_available():
        raise InputError(f"The device is {name}, but torch {torch.__version__} sees no CUDA GPU. Choose cpu.")
    count, number = torch.cuda.device_count(), name.partition(":")[2]
    if number and int(number) >= count:
        raise InputError(
            f"GPU {number} is needed, but torch sees {count}, counted from 0. Choose another, or cpu."
        )
    try:
        usual = torch.cuda.current_device() if usual_gpu is None else usual_gpu % count
        device = torch.device("cuda", int(number or usual))
        torch.ones(1, device=device).add(1).item()  # torch also lists GPUs that its build has no code for
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        reason: str | None = f"torch {torch.__version__} cannot compute on it ({cause})."
    else:
        reason = obstacle()
    if not reason:
        return device
    if name != "auto":
        raise InputError(f"The GPU cannot be used, as {reason}")
    logger.warning("The GPU is not used, as %s", reason)
    return HOST


def batch_limit(on_host: int, device: torch.device) -> int:
    return on_host if device.type == "cpu" else _GPU_BATCH * on_host


def moved(record: _Record, device: torch.device) -> _Record:
    """With all the tensors in its attributes there. A copy to a GPU does not wait for the work before it."""
    if not isinstance(record, Tensor):
        parts = {name: moved(each, device) for name, each in _parts(record).items()}
        return type(record)(**parts) if parts else record
    if device.type == "cuda" and record.is_cpu and not record.requires_grad:
        return record.contiguous().pin_memory().to(device, non_blocking=True)  # type: ignore[return-value]
    return record.to(device)  # type: ignore[return-value]


def tensors_in(record: Any) -> list[Tensor]:
    """Those that `moved` moves."""
    if isinstance(record, Tensor):
        return [record]
    return [tensor for each in _parts(record).values() for tensor in tensors_in(each)]


def _parts(record: Any) -> dict[str, Any]:
    return record if isinstance(record, dict) else getattr(record, "__dict__", {})


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(f"The GPU has run out of memory. {advice}") from error
