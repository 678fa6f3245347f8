"""The `nequix` package's own calculator, on JAX."""

from collections.abc import Sequence
from typing import Any

from ase import Atoms
from nequix.calculator import NequixCalculator


def build(frames: Sequence[Atoms], size: str) -> Any:
    """`size` is a model file."""
    return NequixCalculator(model_path=size, use_kernel=False)
