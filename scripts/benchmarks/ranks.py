"""Training steps on several single-threaded ranks, beside one."""

import argparse
import csv
import functools
import subprocess
import sys
from pathlib import Path

import sets

_BATCH_SIZE = 32


def step_seconds(name: str, data: Path, folder: Path, overrides: list[str], ranks: int) -> float:
    """Validation and saving included, from the log of a short run without its first third."""
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    settings = {"data.train": sets.files_of(name, data)[0], "data.test": None, "training.threads": 1}
    command = sets.train_command(name, folder, settings | {"training.batch_size": _BATCH_SIZE})
    finished = subprocess.run(
        [sys.executable, *launcher, *command, "--overwrite", *overrides],
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode:
        raise SystemExit(finished.stderr)
    with (folder / "log.csv").open() as file:
        return sets.seconds_per_step(list(csv.DictReader(file)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--sets", nargs="+", choices=sets.CONFIGS, default=["acac", "solvent", "silicon"])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=0.3, help="of each run")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="passed to `forcefield train`")
    arguments = parser.parse_args()

    overrides = [f"training.minutes={arguments.minutes}", *arguments.overrides]
    print(
        sets.table(
            [f"Step of {_BATCH_SIZE} frames", "One rank, ms", f"{arguments.ranks} ranks, ms", "Ratio"], []
        )
    )
    for name in arguments.sets:
        step = functools.partial(step_seconds, name, arguments.data, arguments.output / "ranks", overrides)
        timers = [functools.partial(step, ranks) for ranks in (1, arguments.ranks)]
        print(sets.table_row(sets.compared(name, 1e-3, timers[0], timers[1], arguments.rounds)), flush=True)


if __name__ == "__main__":
    main()
