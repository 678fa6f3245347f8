"""What VASP's files have in common."""

from collections.abc import Mapping

import numpy as np
from ase import units

from forcefield.data.formats.codes.steps import NOT_CONVERGED, state
from forcefield.data.options import ReadOptions

# The forces are the gradient of the free energy, not of the energy at zero smearing.
CONVENTIONS = ReadOptions(energy_key="free_energy")
TAGS = ("NELM", "EDIFF", "ICHARG", "NELECT", "ISPIN", "NUPDOWN")  # those that the functions below take
_DEFAULT_EDIFF = 1e-4


def stress_of(kbar: np.ndarray) -> np.ndarray:
    """xx yy zz yz xz xy in eV/Å³, from VASP's xx yy zz xy yz zx with the sign of a pressure."""
    return kbar[[0, 1, 2, 4, 5, 3]] * (-0.1 * units.GPa)


def fault_of(tags: Mapping[str, float], iterations: int, last_change: float) -> str | None:
    """VASP 5 prints 'EDIFF is reached' at NELM too, so the last change of the energy decides."""
    if tags.get("ICHARG", 0) >= 10:
        return "the density is held fixed (ICHARG of 10 or more) and not converged"
    tolerance = tags.get("EDIFF") or _DEFAULT_EDIFF  # 0 asks for NELM iterations in any case
    if iterations >= tags.get("NELM", np.inf) and not last_change <= tolerance:
        return f"{NOT_CONVERGED} within NELM iterations"
    return None


def state_of(tags: Mapping[str, float], valence: float | None) -> dict[str, float]:
    """`valence` is the number of electrons of the neutral cell. A moment that is left free is no state."""
    is_held = tags.get("ISPIN") == 2 and tags.get("NUPDOWN", -1) >= 0
    return state(
        valence - tags.get("NELECT", valence) if valence else 0, tags["NUPDOWN"] if is_held else None
    )
