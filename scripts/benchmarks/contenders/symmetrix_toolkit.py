"""Symmetrix running a MACE of random weights. Its first call takes minutes, and a C++ compiler."""

import atexit
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from ase import Atoms
from symmetrix import Symmetrix

from contenders import TIMED_CUTOFF
from contenders.mace_toolkit import network
from contenders.scales import Scales


def build(frames: Sequence[Atoms], size: str) -> Any:
    """`size` is the number of channels."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    torch.manual_seed(0)  # so that its cache of compiled code serves again
    torch.set_default_dtype(torch.float64)
    torch.save(network(Scales.of(frames, TIMED_CUTOFF), int(size)), path := Path(folder.name, "mace.model"))
    return Symmetrix(str(path), execution_profile="speed")
