"""How well a model's uncertainty covers and ranks its errors, on narrow and broad sets."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import broad
import numpy as np
import sets
from scipy.stats import spearmanr

import forcefield
from forcefield.data import Frame, read
from forcefield.model.guard import shares_of_limit

_EPOCHS = {"acac": 100, "silicon": 20, "g2": 30, "nbmotaw": 2, "mpf-TP": 25}
_HALF_WIDTH = 1.645  # of the 90% interval


def row(title: str, model: Path, frames: Sequence[Frame]) -> list[str]:
    pairs = [*forcefield.load(model).predict(frames, uncertainty=True, relative_energies=True)]
    errors = np.concatenate([found.forces - frame.forces for frame, found in pairs])
    guesses = np.concatenate([found.force_uncertainty for _, found in pairs])
    energies = [abs(found.energy - frame.energy) / found.energy_uncertainty for frame, found in pairs]
    stops = [shares_of_limit(found.force_uncertainty, found.auto_limits).max() > 1 for _, found in pairs]
    return [
        f"{title} | {len(frames)}",
        f"{np.mean(np.abs(errors) <= _HALF_WIDTH * guesses[:, None]):.1%}",
        f"{np.mean(np.less(energies, _HALF_WIDTH)):.1%}",
        f"{spearmanr(guesses, np.linalg.norm(errors, axis=1))[0]:.2f}",
        str(sum(stops)),
    ]


def rows(name: str, arguments: argparse.Namespace) -> Iterator[list[str]]:
    if name in sets.CONFIGS:
        model = sets.trained(name, arguments, f"{name}-{_EPOCHS[name]}", {"training.epochs": _EPOCHS[name]})
        tests = {label: read(path) for label, path in sets.files_of(name, arguments.data)[1].items()}
    else:
        train, tests = broad.split(name, arguments.data)
        config = {"data": {"train": train, "on_error": "drop"}, "training": {"epochs": _EPOCHS[name]}}
        output = arguments.output / f"{name}-{_EPOCHS[name]}"
        model = forcefield.train(config | {"output": output}, overwrite=True).model_path
    if name == "acac":  # the first halves served to choose the method
        tests = {label: frames[len(frames) // 2 :] for label, frames in tests.items()}
        tests["both"] = [each for frames in tests.values() for each in frames]
    for label, frames in tests.items():
        yield row(sets.title(name, label), model, frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--sets", nargs="+", choices=_EPOCHS, default=[*_EPOCHS])
    arguments = parser.parse_args()

    header = ["Set", "Frames", "In the 90% interval: forces", "energies", "Rank correlation", "Stopped"]
    print(sets.table(header, []), flush=True)
    for name in arguments.sets:
        for cells in rows(name, arguments):
            print(sets.table_row(cells), flush=True)


if __name__ == "__main__":
    main()
