"""Train on the benchmark sets, one after another, and report test errors, time and memory."""

import argparse
import json

import sets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--sets", nargs="+", choices=sets.CONFIGS, default=["acac", "aspirin", "ethanol"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="passed to `forcefield train`")
    arguments = parser.parse_args()

    header = ["Set", "Seed", "Seconds", "GB", "MAE / RMSE: energy, meV", "meV/atom", "forces, meV/Å"]
    print(sets.table(header, []), flush=True)
    for name in arguments.sets:
        train, tests = sets.files_of(name, arguments.data)
        for seed in arguments.seeds:
            folder = arguments.output / f"{name}-{seed}"
            settings = {"data.train": train, "data.test": tests, "training.seed": seed}
            seconds, memory = sets.train(name, folder, settings, arguments.overrides)
            metrics = json.loads((folder / "metrics.json").read_text())
            for label in tests:
                cells = [sets.title(name, label), str(seed), f"{seconds:.0f}", f"{memory:.2f}"]
                cells += sets.error_cells(metrics[label], ["energy", "energy_per_atom", "forces"])
                print(sets.table_row(cells), flush=True)


if __name__ == "__main__":
    main()
