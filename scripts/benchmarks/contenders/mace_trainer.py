"""`mace_run_train`.

The model, the batch size and the atomic energies are those of the MACE tutorial's first fit, which is
config/config-02.yml in imagdau/Tutorials. The rest follows the training section of MACE's README, with its
option of float32.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from mace.calculators import MACECalculator

from contenders.budget import Trained, charged, fill, run_command

_SETTINGS = {
    "model": "MACE",
    "num_channels": 32,
    "max_L": 0,
    "max_ell": 2,
    "correlation": 2,
    "r_max": 4.0,
    "batch_size": 10,
    "E0s": "average",
    "default_dtype": "float32",
    "ema": True,
    "ema_decay": 0.99,
    "amsgrad": True,
    "stage_two": True,
    "energy_key": "energy",
    "forces_key": "forces",
    "name": "mace",
    "device": "cpu",
    "plot": False,
}
_STAGE_ONE = 0.8  # of the epochs


def train(training: str, validation: str, folder: Path, seconds: float) -> Trained:
    def log() -> list[dict[str, Any]]:
        return [json.loads(line) for line in next(folder.glob("results/*.txt")).read_text().splitlines()]

    def run(epochs: int) -> np.ndarray:
        config = _SETTINGS | {"train_file": training, "valid_file": validation}
        config |= {"max_num_epochs": epochs, "start_stage_two": int(_STAGE_ONE * epochs)}
        run_command(folder, "mace_run_train --config config.yaml", ("config.yaml", json.dumps(config)))
        return charged([row["time"] for row in log() if row["mode"] == "opt"])

    clock, steps, curve = fill(seconds, 2, run), 0, []  # an epoch for each stage, at the least
    for row in log():
        steps += row["mode"] == "opt"
        if steps and row["mode"] == "eval":
            curve.append((clock[steps], 1e3 * row["rmse_f"]))
    calculator = MACECalculator(str(folder / "mace_stagetwo.model"), default_dtype="float32")
    return Trained(steps, clock[-1], curve, calculator)
