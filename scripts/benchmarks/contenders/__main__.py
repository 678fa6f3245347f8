"""A contender's process. It reads one JSON request per line, and answers each with one line."""

import contextlib
import importlib
import json
import statistics
import sys
import time
from typing import Any

import ase.io
import numpy as np
from ase import Atoms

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


def answer(toolkit: Any, request: dict[str, Any], ready: dict[tuple, Atoms], rng: np.random.Generator) -> Any:
    if request["job"] == "train":
        return importlib.import_module("contenders.training").train(toolkit.Learner, **request["settings"])
    if request["job"] == "step":
        return toolkit.step_seconds(**request["settings"])
    if request["job"] == "predict":
        frames = ase.io.read(request["structure"], ":")
        calculator = toolkit.build(frames, request["size"])
        return [
            {name: np.ravel(calculator.get_property(name, each)).tolist() for name in _LABELS}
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
        toolkit = importlib.import_module(f"contenders.{sys.argv[1]}_toolkit")
        for line in sys.stdin:
            print(
                "reply", json.dumps(answer(toolkit, json.loads(line), ready, rng)), file=replies, flush=True
            )


main()
