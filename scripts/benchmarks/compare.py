"""Train us, MACE, NequIP and DPA4 for equal time, each with its own trainer, on the same energies and forces.

Writes comparison.md, comparison.json and error-against-time.png. Peers are installed from PyPI on first use.
A finished run under --output is used again, so different --sets can run side by side before one call for all.
"""

import argparse
import contextlib
import csv
import json
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

import ase.io
import broad
import numpy as np
import sets
import torch
from ase import Atoms
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from contenders.errors import errors
from peers import Contender
from plot import plot_curves

import forcefield
from forcefield.data import Frame, read

NAMES = {"forcefield": "forcefield", "mace": "MACE", "nequip": "NequIP", "deepmd": "DPA4"}
CALCULATORS = {  # by toolkit and size; the peers' are larger than those that are trained
    ("mace", "128"): "MACE, 128x0e+128x1o",
    ("mace", "32"): "MACE, 32x0e+32x1o",
    ("nequip", "32"): "NequIP, 3 layers of 32, not compiled",
    **{("forcefield", preset): f"forcefield, {preset}" for preset in ("accurate", "default", "fast")},
}
SILICON, MOLECULE = "216 Si atoms", "aspirin"
_BROAD = "mpf-TP"
_VALIDATION_SHARE = 0.05


def split(name: str, data: Path) -> tuple[dict[str, list[Frame]], dict[str, list[Frame]]]:
    """The frames to train and to validate on, and the test frames by label."""
    if name == _BROAD:
        frames, tests = broad.split(name, data)
    else:
        training, paths = sets.files_of(name, data)
        frames, tests = read(training), {label: read(path) for label, path in paths.items()}
    frames = [each for each in frames if not each.is_isolated_atom]
    count = max(int(_VALIDATION_SHARE * len(frames)), 1)
    drawn, rest = np.split(np.random.default_rng(0).permutation(len(frames)), [count])
    seen = np.concatenate([frames[at].numbers for at in rest])
    held_out = {at for at in drawn if np.isin(frames[at].numbers, seen).all()}  # so no element goes untrained
    return {
        "train": [each for at, each in enumerate(frames) if at not in held_out],
        "validation": [frames[at] for at in sorted(held_out)],
    }, tests


def written(parts: dict[str, list[Frame]], folder: Path) -> dict[str, str]:
    """A file for each part, in eV and Å. Stress is left out, as not every peer's settings learn from it."""

    def bare(frame: Frame) -> Atoms:
        atoms = Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=frame.pbc)
        atoms.calc = SinglePointCalculator(atoms, energy=frame.energy, forces=frame.forces)
        return atoms

    for label, frames in parts.items():
        ase.io.write(folder / f"{label}.xyz", [*map(bare, frames)])
    return {label: str(folder / f"{label}.xyz") for label in parts}


def train_ours(files: dict[str, str], tests: dict[str, str], folder: str, seconds: float) -> dict[str, Any]:
    """With the defaults, on every frame. Unlike a peer's, our clock also runs while we read and validate."""
    config = {"data": files | {"on_error": "ignore"}, "output": folder}
    settings = {"training.minutes": seconds / 60, "training.threads": torch.get_num_threads()}
    model = forcefield.train(config, settings).model_path
    with Path(folder, "log.csv").open() as file:
        log = list(csv.DictReader(file))
    calculator = forcefield.Calculator(model, max_uncertainty=None, relative_energies=True)
    return {
        "steps": int(log[-1]["steps"]),
        "seconds": float(log[-1]["seconds"]),
        "curve": [(float(row["seconds"]), float(row["validation_forces_rmse"])) for row in log],
        "errors": {label: errors(calculator, path) for label, path in tests.items()},
    }


def result_of(toolkit: str, name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """Its steps, its seconds of training, its validation curve, and its errors by test."""
    folder = arguments.output / f"{name}-{toolkit}-{arguments.minutes:g}min-{arguments.threads}threads"
    if (path := folder / "result.json").exists():
        print(f"Using the finished run in {folder}. Delete it to train again.", file=sys.stderr)
    else:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        files, tests = (written(parts, folder) for parts in split(name, arguments.data))
        job = {
            "files": files,
            "tests": tests,
            "folder": str(folder / "run"),
            "seconds": 60 * arguments.minutes,
        }
        if toolkit == "forcefield":
            result = train_ours(**job)
        else:
            with Contender(toolkit, arguments.environments, arguments.threads, _log(arguments)) as peer:
                result = peer.ask(job="train", settings=job)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def time_calls(arguments: argparse.Namespace) -> dict[str, dict[str, float]]:
    """By calculator and structure: the median seconds of a call on one thread.

    The contenders take turns, so that a change in the machine's speed meets them all.
    """
    silicon = bulk("Si", cubic=True) * 3
    silicon.rattle(0.05)
    molecule = read(sets.files_of("aspirin", arguments.data)[0])[0].to_atoms()
    paths = {SILICON: arguments.output / "silicon.xyz", MOLECULE: arguments.output / "aspirin.xyz"}
    for path, atoms in zip(paths.values(), (silicon, molecule), strict=True):
        ase.io.write(path, atoms)
    rounds: dict[str, dict[str, list[float]]] = {}
    with contextlib.ExitStack() as stack:
        contenders = {
            toolkit: stack.enter_context(Contender(toolkit, arguments.environments, 1, _log(arguments)))
            for toolkit in ("forcefield", *arguments.peers)
            if any(toolkit == each for each, _ in CALCULATORS)
        }
        for _ in range(arguments.rounds):
            for (toolkit, size), label in CALCULATORS.items():
                for structure, path in paths.items():
                    if toolkit in contenders:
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
            f"{result['seconds']:.0f}",
            str(result["steps"]),
            *sets.error_cells(result["errors"][label], ["energy_per_atom", "forces"]),
        ]
        for name, results in training.items()
        for label in results["forcefield"]["errors"]
        for toolkit, result in results.items()
    ]
    header = ["Set", "Toolkit", "Seconds", "Steps", "MAE / RMSE: energy, meV/atom", "forces, meV/Å"]
    return sets.table(header, rows)


def calls_table(calls: dict[str, dict[str, float]]) -> str:
    rows = [
        [label, f"{1e6 * seconds[SILICON] / 216:.4g}", f"{1e3 * seconds[MOLECULE]:.4g}"]
        for label, seconds in calls.items()
    ]
    return sets.table(["Calculator", f"{SILICON}: µs per atom", "Aspirin: ms"], rows)


def _log(arguments: argparse.Namespace) -> Path:
    return arguments.output / "contenders.log"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument(
        "--sets", nargs="*", choices=[*sets.CONFIGS, _BROAD], default=["acac", "silicon", _BROAD]
    )
    parser.add_argument("--peers", nargs="*", choices=[*NAMES][1:], default=[*NAMES][1:])
    parser.add_argument("--minutes", type=float, default=2.0, help="of training for each contender and set")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for each training")
    parser.add_argument("--rounds", type=int, default=0, help="of timing whole calculator calls as well")
    parser.add_argument("--environments", type=Path, default=sets.ROOT / "runs" / "peers", metavar="DIR")
    arguments = parser.parse_args()
    arguments.output = arguments.output.resolve() / "comparison"
    arguments.output.mkdir(parents=True, exist_ok=True)

    calls = time_calls(arguments) if arguments.rounds else {}
    torch.set_num_threads(arguments.threads)
    training = {
        name: {toolkit: result_of(toolkit, name, arguments) for toolkit in ("forcefield", *arguments.peers)}
        for name in arguments.sets
    }
    tables = ([calls_table(calls)] if calls else []) + ([training_table(training)] if training else [])
    (arguments.output / "comparison.md").write_text("\n\n".join(tables) + "\n", encoding="utf-8")
    (arguments.output / "comparison.json").write_text(json.dumps({"calls": calls, "training": training}))
    if training:
        curves = {
            name: {NAMES[toolkit]: result["curve"] for toolkit, result in each.items()}
            for name, each in training.items()
        }
        plot_curves(curves, arguments.output / "error-against-time.png")
    print("\n\n".join(tables))


if __name__ == "__main__":
    main()
