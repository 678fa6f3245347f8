"""The device of a run, and the settings that only a GPU heeds."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from forcefield.errors import InputError
from forcefield.model.device import chosen_device, memory_advice
from forcefield.model.potential import Potential
from forcefield.model.settings import Backend
from forcefield.training.config import Config
from forcefield.training.runtime.launch import local_rank

_ADVICE = (
    "What was saved is whole. End the GPU's other programs, divide each batch among more GPUs, or set "
    "device=cpu; then use --resume."
)


@contextmanager
def run_device(config: Config) -> Iterator[torch.device]:
    if ":" in config.device and local_rank():
        remedy = "Set device=cuda, which gives each its own."
        raise InputError(f"Several ranks cannot share {config.device}. {remedy}")
    device = chosen_device(config.device, local_rank())
    if device.type == "cuda" and (local_rank() or 0) >= torch.cuda.device_count():  # NCCL cannot share one
        raise InputError(
            f"GPU {local_rank()} is needed, but torch sees {torch.cuda.device_count()}, counted from 0. "
            "Start at most one process per GPU, or set device=cpu."
        )
    needs_switch = config.training.deterministic and not torch.are_deterministic_algorithms_enabled()
    with memory_advice(_ADVICE), ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] * (device.type == "cuda")))  # steps set seeds
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if device.type != "cpu" and needs_switch:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # which cuBLAS needs for that
            torch.use_deterministic_algorithms(True)
            stack.callback(torch.use_deterministic_algorithms, False)
        yield device


def check_capture(potential: Potential, backend: Backend) -> None:
    """Refuse CUDA graphs for a step that has to wait for the GPU, or has none."""
    obstacles = {
        "on the CPU": potential.device.type == "cpu",
        "with electrostatics": not potential.is_local,
        "with the reference back end": backend == "reference",
        "in deterministic mode": torch.are_deterministic_algorithms_enabled(),
    }
    for obstacle, holds in obstacles.items():
        if holds:
            raise InputError(f"training.cuda_graphs does not work {obstacle}. Set it to false.")
