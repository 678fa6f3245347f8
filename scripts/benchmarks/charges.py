"""What total charges and electrostatics gain in accuracy, and what electrostatics costs."""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import resource
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import sets
from ase import Atoms
from ase.build import molecule
from ase.calculators.calculator import CalculationFailed
from ase.calculators.singlepoint import SinglePointCalculator

import forcefield
from forcefield.analysis.metrics import measure_errors
from forcefield.data import Frame
from forcefield.data.properties import Prediction

Split = tuple[Sequence[Frame], Sequence[Frame]]  # for training, and held out

_HEADER = ["Set", "Model", "Frames held out", "MAE / RMSE: energy, meV/atom", "forces, meV/Å"]
_MODELS = {"local": False, "electrostatics": True}
_MONOMERS = {
    "NH4+": (Atoms("NH4", 0.94 * molecule("CH4").positions), 1),
    "Cl-": (Atoms("Cl"), -1),
    "H2O": (molecule("H2O"), 0),
    "HF": (molecule("HF"), 0),
    "H2CO": (molecule("H2CO"), 0),
}
_DIMERS = [("NH4+", "H2O"), ("NH4+", "H2CO"), ("Cl-", "H2O"), ("Cl-", "HF"), ("H2O", "HF"), ("H2O", "H2CO")]
_SCANS, _GAPS = 25, np.geomspace(2.4, 12, 10)  # per dimer; Å between the closest atoms
_FOLDS = 4
_SAME_FORCES = 0.02  # eV/Å


def held_out(split: Split, folder: Path, settings: Mapping[str, Any]) -> list[tuple[Frame, Prediction]]:
    """Predictions for the second part, from a model of the first."""
    if not (folder / "metrics.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        ase.io.write(path := folder.with_suffix(".xyz"), [each.to_atoms() for each in split[0]])
        files = {"data.train": path, "data.test": None, "output": folder}
        forcefield.train(sets.CONFIGS["acac"], {**files, **settings}, overwrite=True)
    return [*forcefield.load(folder / "model.safetensors").predict(split[1])]


def row(title: str, label: str, results: Sequence[tuple[Frame, Prediction]]) -> list[str]:
    cells = sets.error_cells(measure_errors(results), ["energy_per_atom", "forces"])
    return [title, label, str(len(results)), *cells]


def shuffled(frames: Sequence[Frame]) -> list[Frame]:
    return [frames[at] for at in np.random.default_rng(0).permutation(len(frames))]


def is_lowest_solution(frame: Frame) -> bool:
    """Whether the frame's forces are those of the lowest xTB solution that several starts find."""
    from tblite.ase import TBLite

    rng, solutions = np.random.default_rng(0), []
    for spread in (0, 0.1, 0.1, 0.1, 0.1):
        atoms, reference = frame.to_atoms(), TBLite(charge=frame.charge, verbosity=0)
        atoms.positions += spread * rng.normal(size=(len(atoms), 3))
        with contextlib.suppress(CalculationFailed):
            reference.get_potential_energy(atoms)  # the next call starts from this density
            atoms.positions = frame.positions
            solutions.append((reference.get_potential_energy(atoms), reference.get_forces(atoms)))
    _, forces = min(solutions, key=lambda each: each[0])
    return bool(np.sqrt(np.mean((forces - frame.forces) ** 2)) < _SAME_FORCES)


def scan(names: tuple[str, str], rng: np.random.Generator) -> Iterator[Atoms]:
    """Two monomers in a random pose, pulled apart, with GFN2-xTB labels."""
    from tblite.ase import TBLite

    first, second = (_MONOMERS[name][0].copy() for name in names)
    charge = sum(_MONOMERS[name][1] for name in names)
    for each in (first, second):
        each.rotate(rng.uniform(0, 360), rng.normal(size=3), center="COP")
    for gap in _GAPS:
        atoms = first + second
        atoms.positions += rng.normal(size=(len(atoms), 3)) * 0.03
        while (lack := gap - atoms.get_all_distances()[: len(first), len(first) :].min()) > 1e-3:
            atoms.positions[len(first) :, 0] += lack
        reference = TBLite(charge=charge, verbosity=0)
        try:
            labels = {"energy": reference.get_potential_energy(atoms), "forces": reference.get_forces(atoms)}
        except CalculationFailed:
            print(f"Left out, as xTB did not converge: {' and '.join(names)} at {gap:.1f} Å", file=sys.stderr)
            continue
        atoms.info["charge"], atoms.calc = charge, SinglePointCalculator(atoms, **labels)
        yield atoms


def dimers(folder: Path) -> Split:
    """The last fifth of the scans is held out whole."""
    rng, path = np.random.default_rng(0), folder / "dimers.xyz"
    folder.mkdir(parents=True, exist_ok=True)
    ase.io.write(path, [*itertools.chain(*(scan(names, rng) for names in _DIMERS * _SCANS))])
    frames = forcefield.data.read(path)
    return frames[: len(frames) * 4 // 5], frames[len(frames) * 4 // 5 :]


def silver_rows(arguments: argparse.Namespace) -> Iterator[list[str]]:
    frames = shuffled(forcefield.data.read(next((arguments.data / "ag3").glob("ag3.xyz*"))))
    settings, folder = {"training.minutes": arguments.minutes}, arguments.output.absolute()
    results = held_out((frames[:1000], frames[1000:]), folder / "ag3", settings)
    yield row("ag3", "with the charge", results)
    yield row("ag3, sound labels", "the same", [each for each in results if is_lowest_solution(each[0])])
    frames = [dataclasses.replace(each, charge=0.0, spin=None, info={}) for each in frames]
    settings["data.on_error"] = "ignore"
    results = held_out((frames[:1000], frames[1000:]), folder / "ag3-withheld", settings)
    yield row("ag3", "charge withheld", results)


def polar_rows(
    name: str, preset: str, splits: Sequence[Split], epochs: int, output: Path
) -> Iterator[list[str]]:
    for label, is_polar in _MODELS.items():
        settings = {"model.preset": preset, "model.electrostatics": is_polar, "training.epochs": epochs}
        results = []
        for number, split in enumerate(splits):
            results += held_out(split, output.absolute() / f"{name}-{preset}-{label}-{number}", settings)
        yield row(name, f"`{preset}`, {label}", results)


def accuracy(arguments: argparse.Namespace) -> str:
    path, output = arguments.data / "carbon_chain/input.data", arguments.output
    chains = shuffled(forcefield.data.read(path, energy_unit="Hartree", length_unit="Bohr"))
    # The chains are too few for one test set, so each is held out once.
    folds = [
        ([each for at, each in enumerate(chains) if at % _FOLDS != fold], chains[fold::_FOLDS])
        for fold in range(_FOLDS)
    ]
    rows = itertools.chain(
        polar_rows("dimers", "default", [dimers(output)], 100, output),
        *(polar_rows("chains", preset, folds, 300, output) for preset in ("default", "accurate")),
        silver_rows(arguments),
    )
    return sets.table(_HEADER, [*rows])


def call_seconds(calculator: forcefield.Calculator, atoms: Atoms) -> float:
    calls, began = max(10_000 // len(atoms), 1), time.perf_counter()
    for _ in range(calls):
        atoms.positions[0, 0] += 1e-5
        calculator.get_forces(atoms)
    return (time.perf_counter() - began) / calls


def cost(arguments: argparse.Namespace) -> str:
    models = [
        sets.trained(
            "water", arguments, f"water-{label}", {"training.epochs": 1, "model.electrostatics": flag}
        )
        for label, flag in reversed(_MODELS.items())
    ]
    box, rows = forcefield.data.read(sets.files_of("water", arguments.data)[1]["test"])[0].to_atoms(), []
    for atoms in (box, box * (5, 5, 4)):
        polar, local = (
            functools.partial(call_seconds, forcefield.Calculator(each, max_uncertainty=None), atoms)
            for each in models
        )
        rows.append(sets.compared(str(len(atoms)), 1e-3, polar, local, 9))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (
        sets.table(["Atoms", "Electrostatics, ms", "Local, ms", "Ratio"], rows) + f"\n\nPeak: {peak:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "cost"])
    sets.add_folders(parser)
    parser.add_argument("--minutes", type=float, default=2, help="of training on ag3")
    arguments = parser.parse_args()
    print({"accuracy": accuracy, "cost": cost}[arguments.part](arguments))


if __name__ == "__main__":
    main()
