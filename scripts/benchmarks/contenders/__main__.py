"""A contender's process. It reads one JSON request per line, and answers each with one line."""

import contextlib
import importlib
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms

from contenders.errors import errors

_LABELS = ("energy", "forces", "stress")


def seconds_per_call(atoms: Atoms, seconds: float, rng: np.random.Generator) -> float:
    """The median over calls that each find the atoms a little moved, as in dynamics."""
    start, durations = atoms.positions.copy(), list[float]()
    while len(durations) < 2 or sum(durations) < seconds:
        atoms.positions = start + rng.normal(0, 0.002, start.shape)
        began = time.perf_counter()
        atoms.get_forces(), atoms.get_potential_energy()
        durations.append(time.perf_counter() - began)
    atoms.positions = start
    return statistics.median(durations)


def train(name: str, files: dict[str, str], tests: dict[str, str], folder: str, seconds: float) -> Any:
    trainer = importlib.import_module(f"contenders.{name}_trainer")
    run = trainer.train(files["train"], files["validation"], Path(folder), seconds)
    found = {label: errors(run.calculator, path) for label, path in tests.items()}
    return {"steps": run.steps, "seconds": run.seconds, "curve": run.curve, "errors": found}


def answer(name: str, request: dict[str, Any], ready: dict[tuple, Atoms], rng: np.random.Generator) -> Any:
    if request["job"] == "train":
        return train(name, **request["settings"])
    toolkit = importlib.import_module(f"contenders.{name}_toolkit")
    if request["job"] == "step":
        return toolkit.step_seconds(**request["settings"])
    if request["job"] == "predict":
        frames = ase.io.read(request["structure"], ":")
        calculator = toolkit.build(frames, request["size"])
        return [
            {label: np.ravel(calculator.get_property(label, each)).tolist() for label in _LABELS}
            for each in frames
        ]
    key = (request["structure"], request["size"])
    if key not in ready:
        ready[key] = atoms = next(ase.io.iread(request["structure"]))
        atoms.calc = toolkit.build([atoms], request["size"])
        for _ in range(2):  # TorchScript optimises during the first calls
            seconds_per_call(atoms, 0, rng)
    return seconds_per_call(ready[key], request["seconds"], rng)


def main() -> None:
    replies, ready, rng = sys.stdout, dict[tuple, Atoms](), np.random.default_rng(0)
    with contextlib.redirect_stdout(sys.stderr):
        for line in sys.stdin:
            reply = answer(sys.argv[1], json.loads(line), ready, rng)
            print("reply", json.dumps(reply), file=replies, flush=True)


main()
