"""What models do beyond their data: bonds pulled apart, squeezed crystals, and a hot liquid slab."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import ase.io
import numpy as np
import sets
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.calculator import BaseCalculator
from ase.md.langevin import Langevin

import forcefield

_PULLS = np.concatenate([np.arange(0, 4, 0.1), [7.0]])  # Å


def energy(calculator: BaseCalculator, atoms: Atoms) -> float:
    return float(calculator.get_potential_energy(atoms))


def pulled(calculator: BaseCalculator, atoms: Atoms, fixed: int, moved: Sequence[int]) -> np.ndarray:
    """[pulls] eV, as the `moved` atoms leave along the bond from `fixed` to the first of them."""
    axis, energies = atoms.get_distance(fixed, moved[0], vector=True), []
    for pull in _PULLS:
        copy = atoms.copy()
        copy.positions[moved] += pull * axis / np.linalg.norm(axis)
        energies.append(energy(calculator, copy))
    return np.subtract(energies, energies[0])


def bond_row(title: str, curve: np.ndarray) -> list[str]:
    return [title, f"{curve[-1]:.2f}", f"{curve.max() - curve[-1]:.2f}"]


def calculator_for(name: str, train: list[Path], epochs: int, output: Path) -> BaseCalculator:
    config = {"data": {"train": train}, "training": {"epochs": epochs}, "output": output / f"physics-{name}"}
    model = forcefield.train(config, overwrite=True).model_path
    return forcefield.Calculator(model, max_uncertainty=None, relative_energies=True)


def g2(data: Path, output: Path) -> list[list[str]]:
    calculator = calculator_for("g2", [data / "g2" / "train.xyz.xz"], 30, output)
    names = ["H2", "CO", "CH4", "H2O"]
    return [bond_row(f"g2: {name}", pulled(calculator, molecule(name), 0, [1])) for name in names]


def acac(data: Path, output: Path) -> list[list[str]]:
    files = [data / "acac" / name for name in ("train_300K.xyz", "isolated_atoms.xyz")]
    calculator, atoms = calculator_for("acac", files, 50, output), next(ase.io.iread(files[0]))
    distances, carbons = atoms.get_all_distances(), np.flatnonzero(atoms.numbers == 6).tolist()
    hydrogens = {at: np.flatnonzero((distances[at] < 1.3) & (atoms.numbers == 1)).tolist() for at in carbons}
    methyl = max(carbons, key=lambda at: len(hydrogens[at]))
    neighbor = next(at for at in carbons if 0 < distances[methyl, at] < 1.7)
    return [
        bond_row("acac: C–C", pulled(calculator, atoms, neighbor, [methyl, *hydrogens[methyl]])),
        bond_row("acac: C–H", pulled(calculator, atoms, methyl, hydrogens[methyl][:1])),
    ]


def silicon(data: Path, output: Path) -> str:
    path = data / "mlearn" / "Si_train.xyz.xz"
    calculator = calculator_for("silicon", [path], 25, output)
    cohesion = energy(calculator, Atoms("Si")) - energy(calculator, bulk("Si", a=5.47)) / 2
    steps = []
    for kind in ("diamond", "sc", "bcc", "fcc", "hcp"):
        unit = bulk("Si", kind, a=3.0)
        lengths = 3.0 * (np.linspace(12, 3, 19) * len(unit) / unit.get_volume()) ** (1 / 3)
        steps.append(np.diff([energy(calculator, bulk("Si", kind, a=each)) / len(unit) for each in lengths]))
    slab = max((each for each in ase.io.read(path, ":") if len(each) == 64), key=Atoms.get_potential_energy)
    slab.wrap()
    slab.cell[2] *= 4
    slab.calc, gap = calculator, 0.0
    rng = np.random.default_rng(0)
    hot = Langevin(slab, 2 * units.fs, temperature_K=2000, friction=0.005 / units.fs, fixcm=False, rng=rng)
    for _ in range(100):
        hot.run(50)
        gap = max(gap, np.sort(slab.get_all_distances(mic=True))[:, 1].max())
    return (
        f"Silicon: the cohesive energy is {cohesion:.2f} eV. The least rise of a squeezed crystal is "
        f"{np.min(steps):.3f} eV per atom and step. No atom of the slab is over {gap:.2f} Å from another."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    arguments = parser.parse_args()
    folders = arguments.data, arguments.output
    print(sets.table(["Bond", "Cost, eV", "Hump, eV"], g2(*folders) + acac(*folders)), flush=True)
    print(f"\n{silicon(*folders)}")


if __name__ == "__main__":
    main()
