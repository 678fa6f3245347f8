"""Running a peer's own training command for a given time.

A peer's clock runs during its steps only. Starting, compiling and validating are free.
"""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

WARM_UP_STEPS = 4  # TorchScript optimises during these
_COMPILING = 20  # times the median step
_AIM, _ENOUGH = 1.04, 0.95  # shares of the budget


@dataclass(frozen=True)
class Trained:
    steps: int
    seconds: float
    curve: list[tuple[float, float]]  # seconds, and the validation force RMSE in meV/Å
    calculator: Any


def charged(durations: Sequence[float]) -> np.ndarray:
    """The clock's seconds after 0, 1, 2, … steps, [steps + 1]. A step that compiles counts as the median."""
    seconds, usual = np.array(durations), np.median(durations)
    seconds[:WARM_UP_STEPS] = seconds[seconds > _COMPILING * usual] = usual
    return np.append(0, seconds.cumsum())


def fill(seconds: float, count: int, run: Callable[[int], np.ndarray]) -> np.ndarray:
    """The clock of the first `run` to last `seconds`. Each starts afresh, with more epochs or steps."""
    while (clock := run(count))[-1] < _ENOUGH * seconds:
        count = math.ceil(count * _AIM * seconds / clock[-1])
    return clock


def run_command(folder: Path, command: str, config: tuple[str, str]) -> None:
    """In an emptied `folder`, beside the `config`'s name and text. The program is this environment's."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / config[0]).write_text(config[1])
    program, *arguments = command.split()
    with (folder / "output.log").open("w") as log:
        status = subprocess.call(
            [Path(sys.executable).with_name(program), *arguments],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},  # for a callback of ours
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    if status:
        raise SystemExit(f"{program} ended with status {status}. See {log.name}.")
