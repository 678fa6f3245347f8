"""How our time and memory grow with cores, atoms and elements, and how long the first prediction takes."""

import argparse
import csv
import functools
import logging
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ase.io
import numpy as np
import sets
import torch
from ase import Atoms, units
from ase.build import bulk
from ase.md.nose_hoover_chain import IsotropicMTKNPT, NoseHooverChainNVT
from contenders.forcefield_toolkit import barely_trained

import forcefield

_DYNAMICS_STEPS = 40
_WARM_UP = 2.0  # seconds; for about one, a virtual machine's two cores may share one of its host's
_FRESH_PROCESS = """
import sys, time, ase.io, torch
atoms = ase.io.read(sys.argv[2])
began = time.perf_counter()
import forcefield
atoms.calc = forcefield.Calculator(sys.argv[1], max_uncertainty=None, relative_energies=True)
atoms.get_forces()
print(time.perf_counter() - began)
"""


def silicon(atoms: int) -> Atoms:
    """About that many."""
    crystal = bulk("Si") * round((atoms / 2) ** (1 / 3))
    crystal.rattle(0.05)
    return crystal


def clusters(elements: int) -> list[Atoms]:
    """Frames of 15 atoms. Their geometry is the same for any number of elements, and roomy enough for all."""
    rng, grid = np.random.default_rng(0), 2.4 * np.indices((4, 2, 2)).reshape(3, -1).T[:15]
    positions = grid + rng.normal(0, 0.1, (960, 15, 3))
    return [Atoms(rng.integers(1, elements + 1, 15), each) for each in positions]


def crystals() -> list[Atoms]:
    """Frames of 54 silicon atoms."""
    frames = [bulk("Si") * 3 for _ in range(320)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.1, seed)
    return frames


def call_seconds(calculator: forcefield.Calculator, atoms: Atoms, threads: int) -> float:
    """Of a call that can keep its neighbour list, as most in dynamics do."""
    torch.set_num_threads(threads)
    for seconds in (_WARM_UP, 0.4):
        durations: list[float] = []
        while sum(durations) < seconds:
            atoms.positions += 1e-6
            began = time.perf_counter()
            calculator.get_forces(atoms)
            durations.append(time.perf_counter() - began)
    return statistics.median(durations)


def crowded_call_seconds(
    calculator: forcefield.Calculator, twin: forcefield.Calculator, atoms: Atoms
) -> float:
    """On one thread, while `twin` does the same on another. Cores that share hardware slow each other."""
    with ThreadPoolExecutor(2) as pool:
        return statistics.mean(pool.map(lambda each: call_seconds(each, atoms.copy(), 1), (calculator, twin)))


def dynamics_seconds(calculator: forcefield.Calculator, atoms: Atoms, has_barostat: bool) -> float:
    """Of a step of ASE's Nosé–Hoover dynamics at 600 K, on one thread, with its share of new lists."""
    torch.set_num_threads(1)
    atoms, common = atoms.copy(), (units.fs, 600.0)
    atoms.calc, spread = calculator, np.sqrt(atoms.get_masses() * units.kB * 600)
    atoms.set_momenta(np.random.default_rng(0).normal(size=(len(atoms), 3)) * spread[:, None])
    dynamics = (
        IsotropicMTKNPT(atoms, *common, 0.0, tdamp=100 * units.fs, pdamp=1000 * units.fs)
        if has_barostat
        else NoseHooverChainNVT(atoms, *common, tdamp=100 * units.fs)
    )
    began = time.perf_counter()
    dynamics.run(_DYNAMICS_STEPS)
    return (time.perf_counter() - began) / _DYNAMICS_STEPS


def step_seconds(frames: list[Atoms], folder: Path, settings: dict[str, object]) -> float:
    """From the log of a short run, leaving out its first third. It validates on one frame."""
    batch_size = settings["training.batch_size"]
    assert isinstance(batch_size, int)
    frames = frames[: 30 * batch_size]
    ase.io.write(folder / "one.xyz", _for_validation(frames[0]))
    settings = settings | {
        "training.epochs": 24 if batch_size < 16 else 16,
        "data.validation": str(folder / "one.xyz"),
    }
    with (barely_trained(frames, folder, settings).parent / "log.csv").open() as file:
        return sets.seconds_per_step(list(csv.DictReader(file)))


def _for_validation(atoms: Atoms) -> Atoms:
    labelled = atoms.copy()
    labelled.rattle(0.01)
    labelled.new_array("forces", np.ones((len(atoms), 3)))
    return labelled


def fresh_process(model: Path, atoms: Atoms) -> tuple[float, float]:
    """Seconds from having imported torch and ASE to the first forces, and the peak memory in GB."""
    ase.io.write(path := model.parent / "atoms.traj", atoms)
    seconds, peak = sets.with_peak_memory("-c", _FRESH_PROCESS, model, path)
    return float(seconds), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--atoms", type=int, default=100_000, help="of the large crystal")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # of made-up labels
    preset, medium, large = {"model.preset": arguments.preset}, silicon(2000), silicon(arguments.atoms)

    with tempfile.TemporaryDirectory() as name:
        model = barely_trained([silicon(128)], Path(name, "silicon"), preset)
        calculator, twin = (
            forcefield.Calculator(model, max_uncertainty=None, relative_energies=True) for _ in range(2)
        )
        call = functools.partial(call_seconds, calculator)
        call(medium, 2)

        def step(frames: list[Atoms], batch_size: int, threads: int) -> sets.Timer:
            settings = preset | {"training.batch_size": batch_size, "training.threads": threads}
            return functools.partial(step_seconds, frames, Path(name), settings)

        def per_atom(atoms: Atoms, threads: int) -> sets.Timer:
            return lambda: call(atoms, threads) / len(atoms)

        comparisons = [
            (
                "Call on 2000 atoms, µs per atom: one core, two",
                1e-6,
                per_atom(medium, 1),
                per_atom(medium, 2),
            ),
            (
                "The same on one core: beside another such call, alone",
                1e-6,
                lambda: crowded_call_seconds(calculator, twin, medium) / len(medium),
                per_atom(medium, 1),
            ),
            (f"Call, µs per atom: {len(large)} atoms, 2000", 1e-6, per_atom(large, 2), per_atom(medium, 2)),
            (
                "Dynamics of 2000 atoms, ms: with a barostat, without",
                1e-3,
                lambda: dynamics_seconds(calculator, medium, True),
                lambda: dynamics_seconds(calculator, medium, False),
            ),
            *(
                (f"Step of 32 {kind}, ms: one core, two", 1e-3, step(frames, 32, 1), step(frames, 32, 2))
                for kind, frames in (("clusters", clusters(3)), ("crystals", crystals()))
            ),
            (
                "Step of 6 clusters, ms: 89 elements, 1",
                1e-3,
                step(clusters(89), 6, 2),
                step(clusters(1), 6, 2),
            ),
        ]
        print(sets.table(["Comparison", "First", "Second", "Ratio"], []), flush=True)
        for comparison in comparisons:
            print(sets.table_row(sets.compared(*comparison, arguments.rounds)), flush=True)
        start = statistics.median(fresh_process(model, silicon(216))[0] for _ in range(arguments.rounds))
        print(f"\nFirst prediction: {start:.2f} s after importing torch and ASE.")
        print(f"Peak memory for {len(large)} atoms: {fresh_process(model, large)[1]:.2f} GB.")


if __name__ == "__main__":
    main()
