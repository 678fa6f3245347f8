"""A step of dynamics on 2000 silicon atoms in LAMMPS and in OpenMM, beside a calculator call.

Run it with a Python that has both, such as .venv/lammps/bin/python after `make lammps`.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path

import ase.io
import lammps
import numpy as np
import openmm
import sets
from ase import Atoms, units
from ase.build import bulk
from ase.md.verlet import VelocityVerlet

import forcefield

_STEPS, _TEMPERATURE = 20, 600


def timed(steps: Callable[[], object]) -> float:
    began = time.perf_counter()
    steps()
    return (time.perf_counter() - began) / _STEPS


def calls(model: Path, atoms: Atoms) -> Callable[[], object]:
    """The calls alone, along a trajectory that is made beforehand and played there and back."""
    atoms = atoms.copy()
    atoms.calc = calculator = forcefield.Calculator(model)
    thermal = np.sqrt(atoms.get_masses() * units.kB * _TEMPERATURE)[:, None]
    atoms.set_momenta(np.random.default_rng(0).normal(size=(len(atoms), 3)) * thermal)
    frames = [atoms.copy() for _ in VelocityVerlet(atoms, units.fs).irun(_STEPS // 2)]
    return lambda: [calculator.get_forces(each) for each in frames[1:] + frames[-2::-1]]


def lammps_steps(model: Path, atoms: Atoms, data: Path) -> Callable[[], object]:
    ase.io.write(data, atoms, "lammps-data", masses=True)
    lmp = lammps.lammps(cmdargs=["-log", "none", "-screen", "none"])
    forcefield.integrations.lammps.attach(lmp, model)
    lmp.commands_list(["units metal", f'read_data "{data}"', "pair_style ${forcefield}", "pair_coeff * * Si"])
    lmp.commands_list(
        [f"velocity all create {_TEMPERATURE} 1", "fix moving all nve", "timestep 0.001", "run 1"]
    )
    return functools.partial(lmp.command, f"run {_STEPS} pre no post no")


def openmm_steps(model: Path, atoms: Atoms) -> Callable[[], object]:
    system = openmm.System()
    for mass in atoms.get_masses():
        system.addParticle(mass)
    system.setDefaultPeriodicBoxVectors(*atoms.cell.array / 10)
    system.addForce(forcefield.integrations.openmm.create_force(model, atoms.numbers, periodic=True))
    context = openmm.Context(
        system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatformByName("Reference")
    )
    context.setPositions(atoms.positions / 10)
    context.setVelocitiesToTemperature(_TEMPERATURE, 1)
    return lambda: context.getIntegrator().step(_STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()

    model = sets.trained("silicon", arguments, "silicon-member0", {"training.epochs": 200})
    atoms = bulk("Si", cubic=True) * (10, 5, 5)
    engines = {
        "LAMMPS": lammps_steps(model, atoms, arguments.output / "silicon.data"),
        "OpenMM": openmm_steps(model, atoms),
    }
    call = functools.partial(timed, calls(model, atoms))
    rows = [
        sets.compared(name, 1e-3, functools.partial(timed, steps), call, arguments.rounds)
        for name, steps in engines.items()
    ]
    print(sets.table(["Engine", "Step, ms", "Calculator call, ms", "Ratio"], rows))


if __name__ == "__main__":
    main()
