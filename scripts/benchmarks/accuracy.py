"""Train on the benchmark sets, one after another, and report test errors, time and memory."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil
import yaml

ROOT = Path(__file__).resolve().parents[2]
CONFIGS = {path.stem: path for path in sorted((ROOT / "configs" / "benchmarks").glob("*.yaml"))}
DOWNLOADS = "../../datasets/"  # how the configs name the folder that --data stands for


def relocated(value: Any, data: Path) -> Any:
    if isinstance(value, dict):
        return {key: relocated(each, data) for key, each in value.items()}
    return str(data / value.removeprefix(DOWNLOADS))


def measure(command: list[str]) -> tuple[float, float]:
    """Run `command`; return its seconds, and the peak of its processes' summed resident memory in GB."""
    began, peak = time.monotonic(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while True:
        try:
            status = process.wait(timeout=0.5)
            break
        except psutil.TimeoutExpired:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
            except psutil.NoSuchProcess:
                continue
    if status:
        raise SystemExit(status)
    return time.monotonic() - began, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=ROOT / "datasets", metavar="DIR", help="holds acac/, rmd17/ and so on"
    )
    parser.add_argument("--sets", nargs="+", choices=CONFIGS, default=["acac", "aspirin", "ethanol"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--output", type=Path, default=ROOT / "runs" / "benchmarks", metavar="DIR")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="passed to `forcefield train`")
    arguments = parser.parse_args()

    print("| Set | Seed | Seconds | GB | MAE / RMSE: energy, meV | meV/atom | forces, meV/Å |")
    print("|---" * 7 + "|")
    for name in arguments.sets:
        data = relocated(yaml.safe_load(CONFIGS[name].read_text())["data"], arguments.data.resolve())
        for seed in arguments.seeds:
            folder = arguments.output / f"{name}-{seed}"
            overrides = [f"data.{key}={json.dumps(value)}" for key, value in data.items()]
            overrides += [f"training.seed={seed}", f"output={folder}", *arguments.overrides]
            train = [
                sys.executable,
                "-m",
                "forcefield",
                "train",
                "--config",
                str(CONFIGS[name]),
                "--overwrite",
            ]
            seconds, memory = measure(train + overrides)
            for label, errors in json.loads((folder / "metrics.json").read_text()).items():
                if label not in ("train", "validation"):
                    cells = [
                        f"{name} {label}".removesuffix(" test"),
                        str(seed),
                        f"{seconds:.0f}",
                        f"{memory:.2f}",
                    ]
                    cells += [
                        f"{errors[key]['mae']:.2f} / {errors[key]['rmse']:.2f}"
                        for key in ("energy", "energy_per_atom", "forces")
                    ]
                    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
