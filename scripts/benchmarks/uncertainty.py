"""How well one model's force uncertainty covers and ranks its errors, beside a committee, and its cost."""

import argparse
import functools
import itertools
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import sets
from scipy.stats import spearmanr

import forcefield
from forcefield.data import Frame

_COMMITTEE = 4


def predicted(model: Path, frames: Sequence[Frame]) -> tuple[np.ndarray, np.ndarray]:
    """Force errors [atoms, 3] and uncertainties [atoms]."""
    results = [*forcefield.load(model).predict(frames, uncertainty=True)]
    errors = np.concatenate([result.forces - frame.forces for frame, result in results])
    return errors, np.concatenate([result.force_uncertainty for _, result in results])


def row(title: str, models: Sequence[Path], frames: Sequence[Frame]) -> list[str]:
    (errors, uncertainty), *others = (predicted(each, frames) for each in models)
    committee = np.array([errors, *(each for each, _ in others)])
    spread, sizes = committee.var(axis=0).sum(axis=1), np.linalg.norm(errors, axis=1)
    theirs = (spearmanr(spread, each)[0] for each in (np.linalg.norm(committee.mean(axis=0), axis=1), sizes))
    coverage = np.mean(np.abs(errors) < 1.645 * uncertainty[:, None])
    ranks = [f"{each:.2f}" for each in theirs] if others else ["–"] * 2
    return [title, f"{coverage:.1%}", f"{spearmanr(uncertainty, sizes)[0]:.2f}", *ranks]


def call_seconds(calculator: forcefield.Calculator, frame: Frame, asking: bool) -> float:
    atoms, calls, began = frame.to_atoms(), 200, time.perf_counter()
    for _ in range(calls):
        atoms.positions[0, 0] += 1e-5
        calculator.get_forces(atoms)
        if asking:
            calculator.get_property("force_uncertainty", atoms)
    return (time.perf_counter() - began) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--epochs", type=int, default=200)
    arguments = parser.parse_args()

    rows, costs = [], []
    for name, members in {"acac": _COMMITTEE, "silicon": 1}.items():
        settings = {"training.epochs": arguments.epochs}
        models = [
            sets.trained(name, arguments, f"{name}-member{seed}", settings | {"training.seed": seed})
            for seed in range(members)
        ]
        tests = {
            label: forcefield.data.read(path)
            for label, path in sets.files_of(name, arguments.data)[1].items()
        }
        if name == "acac":  # the first halves served to choose the method
            tests = {label: frames[len(frames) // 2 :] for label, frames in tests.items()}
            tests["both"] = [*itertools.chain(*tests.values())]
        rows += [row(sets.title(name, label), models, frames) for label, frames in tests.items()]
        frame = next(iter(tests.values()))[0]
        call = functools.partial(call_seconds, forcefield.Calculator(models[0]), frame)
        timers = [functools.partial(call, asking) for asking in (True, False)]
        costs.append(sets.compared(f"{name}, {len(frame.numbers)} atoms", 1e-3, timers[0], timers[1], 7))
    header = [
        "Set",
        "In the 90% interval",
        "Rank correlation",
        "Committee's spread with the error of its mean",
        "with that of its first member",
    ]
    print(
        sets.table(header, rows),
        sets.table(["Call", "Asking, ms", "Not asking, ms", "Ratio"], costs),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
