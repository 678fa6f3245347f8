"""Train on sets of many elements or of extreme structures, and report test errors and the worst frame.

nbmotaw: Li et al., npj Comput. Mater. 6, 70. wbe: Wood et al., Phys. Rev. B 99, 184305, as FitSNAP ships it.
mpf-TP and mptrj-random-1k: the benchmark files of MatterSim, arXiv:2405.04967.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import sets

import forcefield
from forcefield.data import Frame, read

_BUDGETS = {  # the preset and the minutes
    "nbmotaw": ("accurate", 10),
    "wbe": ("accurate", 10),
    "mpf-TP": ("default", 5),
    "mptrj-random-1k": ("default", 5),
}


def split(name: str, data: Path) -> tuple[list[Frame], dict[str, list[Frame]]]:
    """The training frames, and the test frames by label."""
    if (folder := data / name).is_dir():
        tests = {path.name.partition(".")[0]: read(path) for path in sorted(folder.glob("test*.xyz.xz"))}
        # Many of wbe's defects lie eV per atom above the bulk, so their labels are in doubt.
        return read(folder / "train.xyz.xz"), {
            label: [each for each in frames if not (each.config_type or "").startswith("Defect_")]
            for label, frames in tests.items()
        }
    frames = read(data / "mattersim" / f"{name}.xyz.xz")
    train = [each for at, each in enumerate(frames) if at % 5]
    seen = np.unique(np.concatenate([each.numbers for each in train]))
    return train, {"test": [each for each in frames[::5] if np.isin(each.numbers, seen).all()]}


def error_cells(model: Path, frames: list[Frame]) -> list[str]:
    pairs = [*forcefield.load(model).predict(frames, relative_energies=True)]
    energies = np.abs([(found.energy - frame.energy) / len(frame.numbers) for frame, found in pairs])
    forces = np.abs(np.concatenate([found.forces - frame.forces for frame, found in pairs]))
    zero = np.abs(np.concatenate([frame.forces for frame in frames]))
    return [*(f"{1000 * each.mean():.1f}" for each in (energies, forces, zero)), f"{energies.max():.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--sets", nargs="+", choices=_BUDGETS, default=[*_BUDGETS])
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="passed to `forcefield.train`")
    arguments = parser.parse_args()

    header = ["Set", "Seconds", "Energy MAE, meV/atom", "Force MAE, meV/Å", "Zero forces", "Worst, eV/atom"]
    print(sets.table(header, []), flush=True)
    for name in arguments.sets:
        (train, tests), (preset, minutes) = split(name, arguments.data), _BUDGETS[name]
        config = {
            "data": {"train": train, "on_error": "drop"},
            "model": {"preset": preset},
            "training": {"minutes": minutes},
            "output": arguments.output / name,
        }
        began = time.monotonic()
        model = forcefield.train(config, arguments.overrides, overwrite=True).model_path
        seconds = f"{time.monotonic() - began:.0f}"
        for label, frames in tests.items():
            print(sets.table_row([sets.title(name, label), seconds, *error_cells(model, frames)]), flush=True)


if __name__ == "__main__":
    main()
