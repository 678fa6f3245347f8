"""The errors of any contender's calculator."""

from typing import Any

import ase.io
import numpy as np


def errors(calculator: Any, path: str) -> dict[str, dict[str, float]]:
    """On the frames of a file, in meV per atom and in meV/Å per component."""
    misfits: dict[str, list[float]] = {"energy_per_atom": [], "forces": []}
    for atoms in ase.io.iread(path):
        energy, forces = atoms.get_potential_energy(), atoms.get_forces()
        atoms.calc = calculator
        misfits["forces"] += (atoms.get_forces() - forces).ravel().tolist()
        misfits["energy_per_atom"].append((float(atoms.get_potential_energy()) - energy) / len(atoms))
    return {
        name: {"mae": 1e3 * float(np.abs(each).mean()), "rmse": 1e3 * float(np.sqrt(np.square(each).mean()))}
        for name, each in misfits.items()
    }
