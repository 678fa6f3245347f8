"""The memory of one long run over time, and the share of its time that goes to saving. Linux only."""

import argparse
import mmap
import time
from pathlib import Path

import numpy as np
import sets

import forcefield
from forcefield.training.runtime.recorder import Recorder


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--set", choices=sets.CONFIGS, default="solvent")
    parser.add_argument("--minutes", type=float, default=60)
    arguments = parser.parse_args()

    saves, save, started = [], Recorder.save, time.monotonic()

    def watched_save(recorder: Recorder) -> None:
        began = time.monotonic()
        save(recorder)
        saves.append((began - started, time.monotonic() - began, resident_megabytes()))

    Recorder.save = watched_save  # type: ignore[method-assign, assignment]
    train, tests = sets.files_of(arguments.set, arguments.data)
    settings = {"data.train": train, "data.test": tests, "training.minutes": arguments.minutes}
    forcefield.train(
        sets.CONFIGS[arguments.set], settings | {"output": arguments.output / "long"}, overwrite=True
    )

    rows = []
    for part in np.array_split(np.array(saves), 6):
        times, _, memory = part.T
        rows.append(
            [
                f"{times[0] / 60:.0f} to {times[-1] / 60:.0f}",
                f"{np.median(memory):.0f}",
                f"{memory.max():.0f}",
            ]
        )
    print(sets.table(["Minutes", "Resident MB: median", "most"], rows))
    share = sum(seconds for _, seconds, _ in saves) / (time.monotonic() - started)
    print(f"\n{len(saves)} saves took {share:.2%} of the time.")


if __name__ == "__main__":
    main()
