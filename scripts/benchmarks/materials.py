"""From one crystal to a potential with `forcefield learn`, and that potential beside its reference.

A finished loop under --output is used again.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import sets
from ase import Atoms, units
from ase.calculators.calculator import BaseCalculator
from ase.md.langevin import Langevin
from ase.md.nose_hoover_chain import IsotropicMTKNPT
from ase.spacegroup import crystal

import forcefield
from forcefield.analysis.crystal import Crystal
from forcefield.analysis.materials import compare
from forcefield.integrations.calculators import as_calculator

_STEP = 2 * units.fs


def _ordered_alloy(corner: str, faces: str, a: float) -> Atoms:
    return crystal([corner, faces], [(0, 0, 0), (0, 0.5, 0.5)], spacegroup=221, cellpar=[a, a, a])


def _rutile() -> Atoms:
    return crystal(["Ti", "O"], [(0, 0, 0), (0.305, 0.305, 0)], spacegroup=136, cellpar=[4.594, 4.594, 2.959])


# The structure, its reference, and the highest temperature (K) and pressure (GPa).
CASES = {
    "Cu3Au": (_ordered_alloy("Au", "Cu", 3.75), "emt", 1500, 10),
    "Ni3Al": (_ordered_alloy("Al", "Ni", 3.57), "emt", 2000, 10),
    "TiO2": (_rutile(), "nequix-oam-1", 1200, 5),
}


def _hot(atoms: Atoms, calculator: BaseCalculator, temperature: float) -> Atoms:
    atoms.calc, spread = calculator, np.sqrt(atoms.get_masses() * units.kB * temperature)
    atoms.set_momenta(np.random.default_rng(0).normal(size=(len(atoms), 3)) * spread[:, None])
    return atoms


def melting(cell: Atoms, model: Path, temperature: float) -> str:
    """The guard is on, and would raise."""
    atoms = _hot(cell * 4, forcefield.Calculator(model), 2 * temperature)
    start = atoms.get_scaled_positions(wrap=False)
    IsotropicMTKNPT(atoms, _STEP, temperature, 0.0, tdamp=100 * units.fs, pdamp=1000 * units.fs).run(4000)
    moves = (atoms.get_scaled_positions(wrap=False) - start) @ atoms.cell.array
    return f"In 8 ps of NPT at {temperature:g} K, {len(atoms)} atoms move by {np.std(moves) * 3**0.5:.1f} Å."


def beside_the_teacher(cell: Atoms, model: Path, teacher: BaseCalculator) -> str:
    """On the teacher's own trajectory at 1000 K, in a cell that is larger than any that was labelled."""
    student, atoms = forcefield.Calculator(model), _hot(cell * (2, 2, 4), teacher, 2000)
    rng, forces, frames = np.random.default_rng(1), [], []
    dynamics = Langevin(atoms, _STEP, temperature_K=1000, friction=0.02 / units.fs, fixcm=False, rng=rng)
    dynamics.run(100)
    for _ in range(20):
        dynamics.run(20)
        forces.append([atoms.get_forces(), student.get_forces(atoms)])
    for _ in range(40):
        dynamics.run(1)
        frames.append(atoms.copy())
    frames += frames[::-1]  # so that the guard sees one trajectory in all rounds

    def seconds(calculator: BaseCalculator) -> float:
        began = time.perf_counter()
        for each in frames:
            calculator.get_forces(each)
        return time.perf_counter() - began

    *times, ratio = sets.compared(
        "", 1e-3 * len(frames), lambda: seconds(teacher), lambda: seconds(student), 3
    )[1:]
    theirs, ours = np.array(forces).swapaxes(0, 1)
    error, size = (1000 * np.sqrt(np.mean(each**2)) for each in (ours - theirs, theirs))
    return (
        f"Force RMSE at 1000 K: {error:.1f} of {size:.0f} meV/Å, or {error / size:.1%}. A call on "
        f"{len(atoms)} atoms takes the teacher {times[0]} ms and the student {times[1]} ms: {ratio} times."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES], metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--output", type=Path, default=sets.ROOT / "runs" / "benchmarks", metavar="DIR")
    parser.add_argument("--preset")
    arguments = parser.parse_args()
    for name in arguments.cases:
        (cell, reference, temperature, pressure), began = CASES[name], time.monotonic()
        folder, ranges = (
            arguments.output / f"{name}-{arguments.preset or 'default'}",
            {"pressure": [0, pressure]},
        )
        options = ranges | {"temperature": [300, temperature], "preset": arguments.preset}
        outcome = forcefield.learn(cell, reference, folder, max_labels=300, **options)  # type: ignore[arg-type]
        print(f"{name}: {outcome.labels} labels in {(time.monotonic() - began) / 60:.1f} minutes.\n")
        model, other = outcome.model_path, as_calculator(reference)
        print(compare(Crystal.of(cell), forcefield.Calculator(model), other), end="\n\n")
        is_metal = reference == "emt"
        print(
            melting(cell, model, temperature) if is_metal else beside_the_teacher(cell, model, other),
            flush=True,
        )


if __name__ == "__main__":
    main()
