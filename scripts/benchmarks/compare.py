"""Train us, MACE and NequIP for equal time, and time whole calculator calls beside theirs and NEP's.

Writes comparison.md, comparison.json and error-against-time.png. Peers are installed from PyPI on first use.
"""

import argparse
import contextlib
import csv
import json
import statistics
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import sets
import torch
import yaml
from ase.build import bulk
from peers import Contender
from plot import plot_curves

import forcefield

NAMES = {"forcefield": "forcefield", "mace": "MACE", "nequip": "NequIP", "nep": "NEP"}
CALCULATORS = {  # by toolkit and size
    ("mace", "128"): "MACE, 128x0e+128x1o",
    ("mace", "32"): "MACE, 32x0e+32x1o",
    ("nequip", "32"): "NequIP, 3 layers of 32",
    ("nep", "50"): "NEP, 50 neurons",
    **{("forcefield", preset): f"forcefield, {preset}" for preset in ("accurate", "default", "fast")},
}
SILICON, MOLECULE = "216 Si atoms", "aspirin"
_VALIDATION_SHARE = 0.05


def shared_files(name: str, data: Path, folder: Path) -> dict[str, str]:
    """The set in eV and Å, split once for all contenders."""
    train, tests = sets.files_of(name, data)
    frames = forcefield.data.read(train)
    order = np.random.default_rng(0).permutation(
        [at for at, each in enumerate(frames) if not each.is_isolated_atom]
    )
    held_out = set(order[: max(int(_VALIDATION_SHARE * len(order)), 1)].tolist())
    parts = {
        "train": [each for at, each in enumerate(frames) if at not in held_out],
        "validation": [frames[at] for at in sorted(held_out)],
        **{label: forcefield.data.read(path) for label, path in tests.items()},
    }
    for label, part in parts.items():
        ase.io.write(folder / f"{name}-{label}.xyz", [frame.to_atoms() for frame in part])
    return {label: str(folder / f"{name}-{label}.xyz") for label in parts}


def train_all(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """By contender: its steps, its validation curve and its errors."""
    files, folder = shared_files(name, arguments.data, arguments.output), arguments.output / name
    tests = {label: path for label, path in files.items() if label not in ("train", "validation")}
    settings = {"data.train": files["train"], "data.validation": files["validation"], "data.test": tests}
    sets.train(name, folder, settings | {"training.minutes": arguments.minutes}, [])
    with (folder / "log.csv").open() as file:
        log = list(csv.DictReader(file))
    results = {
        "forcefield": {
            "steps": int(log[-1]["steps"]),
            "curve": [(float(row["seconds"]), float(row["validation_forces_rmse"])) for row in log],
            "errors": json.loads((folder / "metrics.json").read_text()),
        }
    }
    config = yaml.safe_load((folder / "config.yaml").read_text())
    job = {"files": files, "seconds": 60 * arguments.minutes, "seed": 0}
    job |= {"batch_size": config["training"]["batch_size"], "cutoff": config["model"]["cutoff"]}
    for peer in (each for each in arguments.peers if each != "nep"):
        with Contender(peer, arguments.environments, torch.get_num_threads(), _log(arguments)) as contender:
            results[peer] = contender.ask(job="train", settings=job)
    return results


def time_calls(arguments: argparse.Namespace) -> dict[str, dict[str, float]]:
    """By calculator and structure: the median seconds of a call on one thread.

    The contenders take turns, so that a change in the machine's speed meets them all.
    """
    silicon = bulk("Si", cubic=True) * 3
    silicon.rattle(0.05)
    molecule = forcefield.data.read(sets.files_of("aspirin", arguments.data)[0])[0].to_atoms()
    paths = {SILICON: arguments.output / "silicon.xyz", MOLECULE: arguments.output / "aspirin.xyz"}
    for path, atoms in zip(paths.values(), (silicon, molecule), strict=True):
        ase.io.write(path, atoms)
    rounds: dict[str, dict[str, list[float]]] = {}
    with contextlib.ExitStack() as stack:
        contenders = {
            toolkit: stack.enter_context(Contender(toolkit, arguments.environments, 1, _log(arguments)))
            for toolkit in ("forcefield", *arguments.peers)
        }
        for _ in range(arguments.rounds):
            for (toolkit, size), label in CALCULATORS.items():
                for structure, path in paths.items():
                    if toolkit in contenders and (toolkit, structure) != ("nep", MOLECULE):
                        seconds = contenders[toolkit].ask(
                            job="time", structure=str(path), size=size, seconds=0.2
                        )
                        rounds.setdefault(label, {}).setdefault(structure, []).append(seconds)
    return {
        label: {key: statistics.median(each) for key, each in row.items()} for label, row in rounds.items()
    }


def training_table(training: dict[str, Any]) -> str:
    rows = [
        [
            sets.title(name, label),
            NAMES[toolkit],
            str(result["steps"]),
            *sets.error_cells(result["errors"][label], ["energy_per_atom", "forces"]),
        ]
        for name, results in training.items()
        for label in results["forcefield"]["errors"]
        for toolkit, result in results.items()
        if label not in ("train", "validation")
    ]
    return sets.table(["Set", "Toolkit", "Steps", "MAE / RMSE: energy, meV/atom", "forces, meV/Å"], rows)


def calls_table(calls: dict[str, dict[str, float]]) -> str:
    """Speeds are relative to the first calculator's."""
    first, rows = next(iter(calls.values())), []
    for label, seconds in calls.items():
        rows.append([label])
        for structure, unit in ((SILICON, 1e-6 * 216), (MOLECULE, 1e-3)):
            taken, base = seconds.get(structure), first.get(structure)
            rows[-1] += [
                f"{taken / unit:.4g}" if taken else "–",
                f"{base / taken:.1f}" if taken and base else "–",
            ]
    return sets.table(["Calculator", f"{SILICON}: µs per atom", "Speed", "Aspirin: ms", "Speed"], rows)


def _log(arguments: argparse.Namespace) -> Path:
    return arguments.output / "contenders.log"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--sets", nargs="*", choices=sets.CONFIGS, default=["acac", "lithium", "solvent"])
    parser.add_argument("--peers", nargs="*", choices=[*NAMES][1:], default=[*NAMES][1:])
    parser.add_argument("--minutes", type=float, default=2.0, help="of training for each contender and set")
    parser.add_argument("--rounds", type=int, default=7, help="of timing calls")
    parser.add_argument("--environments", type=Path, default=sets.ROOT / "runs" / "peers", metavar="DIR")
    arguments = parser.parse_args()
    arguments.output = arguments.output.resolve() / "comparison"
    arguments.output.mkdir(parents=True, exist_ok=True)

    results: dict[str, Any] = {"calls": time_calls(arguments) if arguments.rounds else {}, "training": {}}
    for name in [None, *arguments.sets]:  # what is done is kept after each part
        if name:
            results["training"][name] = train_all(name, arguments)
        tables = [calls_table(results["calls"])] if results["calls"] else []
        tables += [training_table(results["training"])] if results["training"] else []
        (arguments.output / "comparison.md").write_text("\n\n".join(tables) + "\n", encoding="utf-8")
        (arguments.output / "comparison.json").write_text(json.dumps(results))
    if arguments.sets:
        curves = {
            name: {NAMES[toolkit]: result["curve"] for toolkit, result in each.items()}
            for name, each in results["training"].items()
        }
        plot_curves(curves, arguments.output / "error-against-time.png")
    print("\n\n".join(tables))


if __name__ == "__main__":
    main()
