"""Sound simulations that the guard must let through, how near they come to its limit, and its cost."""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import sets
from ase import Atoms, units
from ase.build import bulk
from ase.md.langevin import Langevin
from ase.md.nose_hoover_chain import IsotropicMTKNPT
from ase.mep import NEB
from ase.optimize import FIRE, LBFGS

import forcefield
from forcefield.model.guard import shares_of_limit

Calculators = Callable[[], forcefield.Calculator]

_EPOCHS = {"acac": 100, "water": 3, "silicon": 20}
_LOOKS = 400  # at most, along one trajectory


def thermostat(atoms: Atoms, temperature: float, femtoseconds: float) -> Langevin:
    rng = np.random.default_rng(0)
    thermal = np.sqrt(atoms.get_masses() * units.kB * temperature)
    atoms.set_momenta(rng.normal(size=(len(atoms), 3)) * thermal[:, None])
    step, friction = femtoseconds * units.fs, 0.005 / units.fs
    return Langevin(atoms, step, temperature_K=temperature, friction=friction, fixcm=False, rng=rng)


def dynamics(start: Atoms, temperature: float, picoseconds: float, new: Calculators) -> Iterator[Atoms]:
    atoms = start.copy()
    atoms.calc, integrator = new(), thermostat(atoms, temperature, 0.5)
    for _ in range(_LOOKS):
        integrator.run(round(2000 * picoseconds / _LOOKS))
        yield atoms


def melting(new: Calculators) -> Iterator[Atoms]:
    """64 atoms at zero pressure, for 2 ps at each temperature. So small a crystal melts near the last."""
    atoms = bulk("Si", a=5.47, cubic=True) * 2
    atoms.calc = new()
    for temperature in range(500, 2501, 400):
        thermostat(atoms, temperature, 2)
        integrator = IsotropicMTKNPT(atoms, 2 * units.fs, temperature, 0, 100 * units.fs, 1000 * units.fs)
        for _ in range(50):
            integrator.run(20)
            yield atoms


def vacancy(new: Calculators) -> Iterator[Atoms]:
    first = bulk("Si", a=5.47, cubic=True) * 2
    site = first.positions[0].copy()
    del first[0]
    last = first.copy()
    last.positions[np.linalg.norm(last.positions - site, axis=1).argmin()] = site
    images = [*(first.copy() for _ in range(6)), last]
    for image in images:
        image.calc = new()
    for end in (images[0], images[-1]):
        LBFGS(end, logfile=None).run(0.02, 50)
    band = NEB(images, climb=True, method="improvedtangent")
    band.interpolate()
    for _ in FIRE(band, logfile=None).irun(0.05, 60):
        yield from images


def random_cells(new: Calculators) -> Iterator[Atoms]:
    """Twenty, of 8 or 16 atoms at 15 to 25 Å³ each, that keep 1 to 2 Å apart."""
    rng = np.random.default_rng(0)
    for number, shortest in enumerate(np.linspace(1, 2, 20)):
        count = 8 * (1 + number % 2)
        atoms = Atoms(cell=[(count * rng.uniform(15, 25)) ** (1 / 3)] * 3, pbc=True)
        while len(atoms) < count:
            atoms += Atoms("Si", rng.random((1, 3)) @ atoms.cell.array)
            if atoms.get_distances(-1, range(len(atoms)), mic=True)[:-1].min(initial=9) < shortest:
                del atoms[-1]
        atoms.calc = new()
        optimizer = (LBFGS, FIRE)[number // 2 % 2](atoms, logfile=None)
        for _ in optimizer.irun(0.02, 150):
            yield atoms


def row(title: str, model: Path, simulation: Callable[[Calculators], Iterator[Atoms]]) -> list[str]:
    potential = forcefield.load(model)
    frames, outcome = [], "Runs through"
    try:
        for atoms in simulation(functools.partial(forcefield.Calculator, potential, relative_energies=True)):
            frames.append(atoms.copy())
    except forcefield.UncertaintyError as error:
        frames.append(error.atoms)
        outcome = "Stopped"
    results = potential.predict(frames, uncertainty=True)
    shares = [shares_of_limit(each.force_uncertainty, each.auto_limits).max() for _, each in results]
    return [title, outcome, f"{np.median(shares):.0%}", f"{max(shares):.0%}"]


def step_seconds(integrator: Langevin) -> float:
    began = time.perf_counter()
    integrator.run(steps := 200)
    return (time.perf_counter() - began) / steps


def cost(title: str, model: Path, start: Atoms, temperature: float, femtoseconds: float) -> list[str]:
    timers = []
    for limit in ("auto", None):
        atoms = start.copy()
        atoms.calc = forcefield.Calculator(model, max_uncertainty=limit, relative_energies=True)
        timers.append(functools.partial(step_seconds, thermostat(atoms, temperature, femtoseconds)))
    return sets.compared(title, 1e-3, timers[0], timers[1], 11)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("part", choices=["simulations", "cost"])
    arguments = parser.parse_args()

    acac, water, silicon = (
        sets.trained(name, arguments, f"{name}-{epochs}", {"training.epochs": epochs})
        for name, epochs in _EPOCHS.items()
    )
    molecule, liquid = (
        forcefield.data.read(next(iter(sets.files_of(name, arguments.data)[1].values())))[0].to_atoms()
        for name in ("acac", "water")
    )
    if arguments.part == "cost":
        rows = [
            cost("acac at 600 K", acac, molecule, 600, 0.5),
            cost("64 silicon atoms at 2000 K", silicon, bulk("Si", a=5.47, cubic=True) * 2, 2000, 2),
        ]
        print(sets.table(["Step of dynamics", "Guarded, ms", "Unguarded, ms", "Ratio"], rows))
        return
    print(sets.table(["Simulation", "Outcome", "Of the limit: median", "highest"], []), flush=True)
    for title, model, simulation in [
        ("Twenty relaxations of random silicon cells", silicon, random_cells),
        ("A vacancy's NEB in silicon", silicon, vacancy),
        ("Silicon under NPT, from 500 to 2500 K", silicon, melting),
        ("20 ps of acac at 600 K", acac, functools.partial(dynamics, molecule, 600, 20)),
        ("10 ps of liquid water at 300 K", water, functools.partial(dynamics, liquid, 300, 10)),
    ]:
        print(sets.table_row(row(title, model, simulation)), flush=True)  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
