"""What total charges and electrostatics gain in accuracy, and what electrostatics costs."""

import argparse
import dataclasses
import functools
import itertools
import json
import resource
import sys
import time
from collections.abc import Iterator, Sequence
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
from forcefield.data import Frame

_HEADER = ["Set", "Model", "MAE / RMSE: energy, meV/atom", "forces, meV/Å"]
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


def row(title: str, label: str, split: Sequence[Sequence[Frame]], folder: Path, **settings: Any) -> list[str]:
    """Trains on the first part, and tests on the second."""
    folder = folder.absolute() / f"{title}-{label}".replace(" ", "-")
    if not (folder / "metrics.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for name, frames in zip(("train", "test"), split, strict=True):
            ase.io.write(folder.with_suffix(f".{name}.xyz"), [each.to_atoms() for each in frames])
        files = {f"data.{name}": folder.with_suffix(f".{name}.xyz") for name in ("train", "test")}
        forcefield.train(sets.CONFIGS["acac"], files | settings | {"output": folder}, overwrite=True)
    errors = json.loads((folder / "metrics.json").read_text())["test"]
    return [title, label, *sets.error_cells(errors, ["energy_per_atom", "forces"])]


def shuffled(frames: Sequence[Frame], training: int) -> list[list[Frame]]:
    order = np.random.default_rng(0).permutation(len(frames))
    return [[frames[at] for at in part] for part in np.split(order, [training])]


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


def dimers(folder: Path) -> list[list[Frame]]:
    """The last fifth of the scans is held out whole."""
    rng, path = np.random.default_rng(0), folder / "dimers.xyz"
    folder.mkdir(parents=True, exist_ok=True)
    ase.io.write(path, [*itertools.chain(*(scan(names, rng) for names in _DIMERS * _SCANS))])
    frames = forcefield.data.read(path)
    return [frames[: len(frames) * 4 // 5], frames[len(frames) * 4 // 5 :]]


def accuracy(arguments: argparse.Namespace) -> str:
    data, folder, minutes = arguments.data, arguments.output, {"training.minutes": arguments.minutes}
    silver = shuffled(forcefield.data.read(next((data / "ag3").glob("ag3.xyz*"))), 1000)
    neutral = [
        [dataclasses.replace(each, charge=0.0, spin=None, info={}) for each in part] for part in silver
    ]
    rows = [
        row("ag3", "with the charge", silver, folder, **minutes),
        row("ag3", "charge withheld", neutral, folder, **minutes, **{"data.on_error": "ignore"}),
    ]
    chains = forcefield.data.read(data / "carbon_chain/input.data", energy_unit="Hartree", length_unit="Bohr")
    for title, split in {"carbon chains": shuffled(chains, 100), "xTB dimers": dimers(folder)}.items():
        for label, is_polar in _MODELS.items():
            settings = {
                "training.epochs": 300 if title == "carbon chains" else 100,
                "model.electrostatics": is_polar,
            }
            rows.append(row(title, label, split, folder, **settings))
    return sets.table(_HEADER, rows)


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
            functools.partial(call_seconds, forcefield.Calculator(each), atoms) for each in models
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
