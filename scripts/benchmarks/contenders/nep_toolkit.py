"""NEP 4 through calorine, with random weights: 5 Å, radial and angular orders and basis sizes of 10."""

import atexit
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from calorine.calculators import CPUNEP

_ORDER = 10
_ANGULAR_TERMS = 6  # three-body of degrees 1 to 4, one four-body and one five-body


def build(frames: Sequence[Atoms], size: str) -> Any:
    """`size` is the number of neurons."""
    symbols, neurons = sorted(set(frames[0].symbols)), int(size)
    descriptors = (_ORDER + 1) * (1 + _ANGULAR_TERMS)
    count = (
        len(symbols) * (descriptors + 2) * neurons + 1 + 2 * (len(symbols) * (_ORDER + 1)) ** 2 + descriptors
    )
    header = [f"nep4 {len(symbols)} {' '.join(symbols)}", "cutoff 5 5 100 100", f"n_max {_ORDER} {_ORDER}"]
    header += [f"basis_size {_ORDER} {_ORDER}", "l_max 4 2 1", f"ANN {neurons} 0"]
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)  # the calculator reads its file at the first call
    path = Path(folder.name, "nep.txt")
    weights = np.random.default_rng(0).normal(0, 0.1, count)
    path.write_text("\n".join([*header, *(f"{each:.7e}" for each in weights), ""]))
    return CPUNEP(str(path))
