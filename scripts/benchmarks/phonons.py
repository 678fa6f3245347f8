"""Silicon's lattice constant, elastic constants and phonons, from a model of the mlearn set."""

import argparse

import numpy as np
import sets
from ase import Atoms, units
from ase.build import bulk
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from phonopy import Phonopy
from phonopy.structure.atoms import PhonopyAtoms

import forcefield

_STRAIN = 1e-3


def stress_slopes(crystal: Atoms, strain: np.ndarray) -> np.ndarray:
    """[6] GPa, with the atoms relaxed."""
    stresses = []
    for sign in (-1, 1):
        atoms = crystal.copy()
        atoms.calc = crystal.calc
        atoms.set_cell(atoms.cell @ (np.eye(3) + sign * _STRAIN * strain), scale_atoms=True)
        BFGS(atoms, logfile=None).run(fmax=1e-6)
        stresses.append(atoms.get_stress())
    return (stresses[1] - stresses[0]) / (2 * _STRAIN) / units.GPa


def bands(crystal: Atoms, repeats: int) -> np.ndarray:
    """[points, 6] THz, along a path from Γ through all special points."""
    cell = PhonopyAtoms(crystal.get_chemical_symbols(), cell=crystal.cell.array, positions=crystal.positions)
    phonons = Phonopy(cell, supercell_matrix=[repeats] * 3, primitive_matrix="P")
    large = Atoms(
        phonons.supercell.symbols, phonons.supercell.positions, cell=phonons.supercell.cell, pbc=True
    )
    hessian = crystal.calc.get_hessian(large).reshape(len(large), 3, len(large), 3)
    phonons.force_constants = hessian.transpose(0, 2, 1, 3).copy()
    phonons.run_qpoints(crystal.cell.bandpath(npoints=400).kpts)
    assert phonons.qpoints is not None
    return phonons.qpoints.frequencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--repeats", type=int, default=4, help="of the primitive cell, along each axis")
    arguments = parser.parse_args()

    crystal, model = (
        bulk("Si"),
        sets.trained("silicon", arguments, "silicon-member0", {"training.epochs": 200}),
    )
    crystal.calc = forcefield.Calculator(model, dtype="float64")
    BFGS(FrechetCellFilter(crystal), logfile=None).run(fmax=1e-6)
    c11, c12, *_ = stress_slopes(crystal, np.diag([1.0, 0, 0]))
    c44 = stress_slopes(crystal, np.array([[0, 0, 0], [0, 0, 0.5], [0, 0.5, 0]]))[3]
    frequencies = bands(crystal, arguments.repeats)
    header = [
        "Lattice constant, Å",
        "C11, GPa",
        "C12",
        "C44",
        "Optical mode at Γ, THz",
        "Lowest on the path, THz",
    ]
    cells = [f"{(4 * crystal.get_volume()) ** (1 / 3):.3f}", *(f"{each:.0f}" for each in (c11, c12, c44))]
    print(sets.table(header, [[*cells, f"{frequencies[0, -1]:.2f}", f"{frequencies.min():.1e}"]]))


if __name__ == "__main__":
    main()
