"""Fine-tune a 300 K acetylacetone model on a few frames at 600 K, beside a model that has only those."""

import argparse
import logging
from typing import Any

import ase.io
import sets

import forcefield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--frames", type=int, default=40)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)

    output, (cold, tests) = arguments.output / "fine-tuning", sets.files_of("acac", arguments.data)
    output.mkdir(parents=True, exist_ok=True)
    # The new frames come from the first half of the trajectory, and the test frames from the second.
    hot = ase.io.read(tests["600K"], ":")
    half, new = len(hot) // 2, output / "new.xyz"
    ase.io.write(new, hot[: half : half // arguments.frames][: arguments.frames])
    ase.io.write(output / "test.xyz", hot[half:])
    common = {"data.test": tests | {"600K": output / "test.xyz"}, "training.epochs": 400}
    tuned = {"data.train": new, "training.start_from": output / "0" / "model.safetensors"}
    runs: dict[str, dict[str, Any]] = {
        "475 frames at 300 K": {"data.train": cold, "training.epochs": 200},
        "The new frames alone": {"data.train": new},
        "Fine-tuned": tuned,
        "Fine-tuned with replay": tuned | {"data.replay": cold},
    }
    print(sets.table(["Model", *(f"{label}: force MAE / RMSE, meV/Å" for label in tests)], []), flush=True)
    for number, (title, settings) in enumerate(runs.items()):
        overrides = common | settings | {"output": output / str(number)}
        errors = forcefield.train(sets.CONFIGS["acac"], overrides, overwrite=True).errors
        cells = [cell for label in tests for cell in sets.error_cells(errors[label], ["forces"])]
        print(sets.table_row([title, *cells]), flush=True)


if __name__ == "__main__":
    main()
