"""Kill a run at random moments, resume it each time, and compare its weights with those of one left alone."""

import argparse
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import sets
from safetensors.numpy import load_file

_LONGEST_LIFE = 9.0  # seconds of training; the state is saved every five


def run(command: list[str], state: Path, life: float | None) -> bool:
    """Returns whether it was killed, `life` seconds after its first save."""
    stamp = state.stat().st_mtime_ns if state.exists() else None
    arguments = [sys.executable, *command, *(["--resume"] if stamp else [])]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and (state.stat().st_mtime_ns if state.exists() else None) == stamp:
            time.sleep(0.01)
        try:
            status = process.wait(life)
        except subprocess.TimeoutExpired:
            process.kill()
            return True
    if status:
        raise SystemExit(f"Failed: {' '.join(arguments)}")
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--set", choices=sets.CONFIGS, default="acac")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=150, help="enough to outlast the kills")
    arguments = parser.parse_args()

    train, tests = sets.files_of(arguments.set, arguments.data)
    settings = {"data.train": train, "data.test": tests, "training.epochs": arguments.epochs}
    rng, weights = random.Random(0), []
    for name, kills in {"alone": 0, "killed": arguments.kills}.items():
        folder = arguments.output / name
        shutil.rmtree(folder, ignore_errors=True)
        lives = [*(rng.uniform(0, _LONGEST_LIFE) for _ in range(kills)), None]
        command = sets.train_command(arguments.set, folder, settings)
        killed = sum(run(command, folder / "state.safetensors", life) for life in lives)
        weights.append({key: each.tobytes() for key, each in load_file(folder / "model.safetensors").items()})
    is_same = weights[0] == weights[1]
    print(f"After {killed} kills, the weights {'are the same, bit for bit' if is_same else 'differ'}.")
    sys.exit(not is_same)


if __name__ == "__main__":
    main()
