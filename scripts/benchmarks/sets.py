"""The benchmark sets, as their configs describe them, and training on one."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

ROOT = Path(__file__).resolve().parents[2]
CONFIGS = {path.stem: path for path in sorted((ROOT / "configs" / "benchmarks").glob("*.yaml"))}
_DOWNLOADS = "../../datasets/"  # how the configs name the folder that --data stands for

Timer = Callable[[], float]


def add_folders(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, default=ROOT / "datasets", metavar="DIR", help="holds acac/, rmd17/ and so on"
    )
    parser.add_argument("--output", type=Path, default=ROOT / "runs" / "benchmarks", metavar="DIR")


def files_of(name: str, data: Path) -> tuple[str, dict[str, str]]:
    """A set's training file, and its test files by label."""
    section = yaml.safe_load(CONFIGS[name].read_text())["data"]
    tests = section["test"] if isinstance(section["test"], dict) else {"test": section["test"]}

    def relocated(path: str) -> str:
        return str(data.resolve() / path.removeprefix(_DOWNLOADS))

    return relocated(section["train"]), {label: relocated(path) for label, path in tests.items()}


def train_command(name: str, folder: Path, settings: Mapping[str, Any]) -> list[str]:
    """Python's arguments for `forcefield train`."""
    overrides = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    return ["-m", "forcefield", "train", "--config", str(CONFIGS[name]), *overrides, f"output={folder}"]


def train(name: str, folder: Path, settings: Mapping[str, Any], overrides: list[str]) -> tuple[float, float]:
    """Run `forcefield train`; return its seconds and its peak resident memory in GB."""
    began = time.monotonic()
    _, peak = with_peak_memory(*train_command(name, folder, settings), "--overwrite", *overrides)
    return time.monotonic() - began, peak


def trained(name: str, arguments: argparse.Namespace, run: str, settings: Mapping[str, Any]) -> Path:
    """The model of the `run` under --output, which is trained on the set unless it is there already."""
    folder = arguments.output / run
    if not (folder / "metrics.json").exists():
        training, tests = files_of(name, arguments.data)
        train(name, folder, {"data.train": training, "data.test": tests, **settings}, [])
    return folder / "model.safetensors"


def verdict(model: Path, structures: Path | str) -> str:
    """That of `forcefield assess` with its defaults."""
    command = [sys.executable, "-m", "forcefield", "assess", "--model", str(model), str(structures)]
    command += ["--output", str(model.with_name("offending.xyz"))]
    began, finished = (
        time.monotonic(),
        subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False),
    )
    return f"\nassess on {model.parent.name} took {time.monotonic() - began:.0f} s.\n{finished.stdout}"


def with_peak_memory(*arguments: object) -> tuple[str, float]:
    """Run Python with these arguments; return its output and its peak resident memory in GB."""
    command = [sys.executable, Path(__file__).with_name("peak_memory.py"), sys.executable, *arguments]
    finished = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, text=True, check=False)
    if finished.returncode:
        raise SystemExit(finished.returncode)
    output, _, peak = finished.stdout.rstrip().rpartition("\n")
    return output, float(peak)


def seconds_per_step(log: list[dict[str, str]]) -> float:
    """From the rows of a run's log, leaving out the first third."""
    first, last = log[len(log) // 3], log[-1]
    return (float(last["seconds"]) - float(first["seconds"])) / (int(last["steps"]) - int(first["steps"]))


def compared(title: str, unit: float, first: Timer, second: Timer, rounds: int) -> list[str]:
    """The two take turns, so that a change in the machine's speed meets both. All three cells are medians."""
    pairs = np.array([(first(), second()) for _ in range(rounds)])
    cells = [*np.median(pairs, axis=0) / unit, np.median(pairs[:, 0] / pairs[:, 1])]
    return [title, *(f"{each:.2f}" for each in cells)]


def title(name: str, label: str) -> str:
    return f"{name} {label}".removesuffix(" test")


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(map(table_row, [header, ["---"] * len(header), *rows]))


def table_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def error_cells(errors: Mapping[str, Any], keys: list[str]) -> list[str]:
    return [f"{errors[key]['mae']:.2f} / {errors[key]['rmse']:.2f}" for key in keys]
