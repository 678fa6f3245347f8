"""A pretrained model: its agreement with the `nequix` package, its cost beside that, and fine-tuning it."""

import argparse
import logging
import os
import sys
from pathlib import Path
from typing import Any

import ase.io
import broad
import numpy as np
import sets
from ase.build import bulk
from peers import Contender

import forcefield
from forcefield.model.pretrained import catalogue

_LARGE_CALL = """
import ase.build, forcefield, sys
atoms = ase.build.bulk("Si", cubic=True) * (9, 9, 8)
atoms.rattle(0.05)
print(len(forcefield.Calculator(sys.argv[1], max_uncertainty=None).get_forces(atoms)))
"""


def _contender(toolkit: str, arguments: argparse.Namespace) -> Contender:
    return Contender(toolkit, arguments.environments, 1, arguments.output / "contenders.log")


def agreement(arguments: argparse.Namespace) -> None:
    """The package compiles anew for each size, so the frames are few."""
    rows, path = [], arguments.output / "frames.xyz"
    with _contender("nequix", arguments) as theirs, _contender("forcefield", arguments) as ours:
        for name in ("mpf-TP", "mptrj-random-1k"):
            frames = forcefield.data.read(arguments.data / "mattersim" / f"{name}.xyz.xz")
            frames = [
                frames[at] for at in np.random.default_rng(0).permutation(len(frames))[: arguments.frames]
            ]
            ase.io.write(path, [each.to_atoms() for each in frames])
            results = [
                each.ask(job="predict", structure=str(path), size=arguments.model) for each in (theirs, ours)
            ]
            gaps = [
                [
                    np.abs(np.subtract(a[key], b[key])).max() / (len(frame.numbers) if key == "energy" else 1)
                    for key in a
                ]
                for frame, a, b in zip(frames, *results, strict=True)
            ]
            rows.append([name, str(len(frames)), *(f"{1000 * each:.3f}" for each in np.max(gaps, axis=0))])
    print(sets.table(["Set", "Frames", "Largest difference: meV/atom", "meV/Å", "meV/Å³"], rows))


def cost(arguments: argparse.Namespace) -> None:
    if sys.platform == "linux":  # JAX would take every core
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    silicon, path = bulk("Si", cubic=True) * 3, arguments.output / "silicon.xyz"
    silicon.rattle(0.05)
    ase.io.write(path, silicon)
    job = {"job": "time", "structure": str(path), "size": arguments.model, "seconds": 1}
    with _contender("nequix", arguments) as theirs, _contender("forcefield", arguments) as ours:
        title, unit = "216 Si atoms, ms per atom", 1e-3 * len(silicon)
        row = sets.compared(title, unit, lambda: theirs.ask(**job), lambda: ours.ask(**job), arguments.rounds)
    atoms, peak = sets.with_peak_memory("-c", _LARGE_CALL, arguments.model)
    print(sets.table(["Call", "nequix", "Ours", "Ratio"], [row]), f"\n\n{atoms} atoms peak at {peak:.2f} GB.")


def fine_tuning(arguments: argparse.Namespace) -> None:
    logging.disable(logging.WARNING)
    header = ["Set", "Model", "MAE / RMSE: energy, meV/atom", "forces, meV/Å", "In the 90% interval"]
    print(sets.table(header, []), flush=True)
    for name in arguments.sets:
        train, test = _frames(name, arguments.data)
        starts: dict[str, Any] = {
            "Fine-tuned": {"training.start_from": arguments.model},
            "`accurate`, from nothing": {"model.preset": "accurate"},
        }
        models = {"Pretrained": arguments.model}
        for number, (title, start) in enumerate(starts.items()):
            config = {"data": {"train": train}, "output": arguments.output / f"{name}-{number}"}
            budget = {"training.minutes": arguments.minutes}
            models[title] = forcefield.train(config, start | budget, overwrite=True).model_path
        for title, model in models.items():
            (errors,) = forcefield.evaluate(model, test).values()
            cells = sets.error_cells(errors, ["energy_per_atom", "forces"])
            print(sets.table_row([name, title, *cells, _coverage(model, test)]), flush=True)


def _frames(name: str, data: Path) -> tuple[list[forcefield.Frame], list[forcefield.Frame]]:
    """Ten random frames of silicon; or 100 of binary alloys, and the quaternary ones to test on."""
    if name == "silicon":
        training, tests = sets.files_of(name, data)
        frames, test, count = forcefield.data.read(training), forcefield.data.read(tests["test"]), 10
    else:
        frames, named = broad.split(name, data)
        frames, test, count = (
            [each for each in frames if len({*each.numbers}) == 2],
            named["test_quaternary"],
            100,
        )
    return [frames[at] for at in np.random.default_rng(0).permutation(len(frames))[:count]], test


def _coverage(model: Path, frames: list[forcefield.Frame]) -> str:
    if (potential := forcefield.load(model)).is_pretrained:
        return "–"
    found = potential.predict(frames, uncertainty=True)
    inside = [
        np.abs(each.forces - frame.forces) <= 1.645 * each.force_uncertainty[:, None] for frame, each in found
    ]
    return f"{np.concatenate(inside).mean():.0%}"


def main() -> None:
    parts = {"agreement": agreement, "cost": cost, "fine-tuning": fine_tuning}
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default="nequix-oam-1", help="a name or a file")
    parser.add_argument("--frames", type=int, default=10, help="of each set, for the agreement")
    parser.add_argument("--rounds", type=int, default=3, help="of timing")
    parser.add_argument("--sets", nargs="+", choices=["silicon", "nbmotaw"], default=["silicon", "nbmotaw"])
    parser.add_argument("--minutes", type=float, default=5.0)
    parser.add_argument("--environments", type=Path, default=sets.ROOT / "runs" / "peers", metavar="DIR")
    arguments = parser.parse_args()
    model = arguments.model
    arguments.model = str((catalogue.fetch(model) if catalogue.is_name(model) else Path(model)).resolve())
    arguments.output = arguments.output.resolve() / "pretrained"
    arguments.output.mkdir(parents=True, exist_ok=True)
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
