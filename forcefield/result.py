"""What a model predicts for one structure."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Result:
    """All in float64."""

    energy: float | None  # eV; None for a composition whose energy the training data do not fix
    energies: np.ndarray | None  # [atoms] eV, summing to `energy`
    forces: np.ndarray  # [atoms, 3] eV/Å
    stress: np.ndarray | None  # [3, 3] eV/Å³, positive under tension; None without a periodic volume
    force_uncertainty: np.ndarray | None = None  # [atoms] eV/Å, if asked for
    charges: np.ndarray | None = None  # [atoms] e, with electrostatics
    dipole: np.ndarray | None = None  # [3] e Å, about the origin, with electrostatics and no periodicity
