"""Stopping a simulation where the model's forces are too uncertain. Every engine has one of these."""

import logging
import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from ase import Atoms

from forcefield.errors import UncertaintyError
from forcefield.model.potential import Potential
from forcefield.storage.schema import convert

logger = logging.getLogger(__name__)

MaxUncertainty = float | Literal["auto"] | None  # a number is in eV/Å

_LONGEST_STRIDE = 40  # calls from one check to the next, far below the limit


def checked_limit(potential: Potential, max_uncertainty: MaxUncertainty) -> MaxUncertainty:
    """None for a model that has no uncertainty, which a number would need."""
    limit = convert(max_uncertainty, MaxUncertainty, "max_uncertainty", (0, math.inf))
    if limit == "auto" and potential.uncertainty is None:
        logger.warning("This model has no uncertainty, so nothing marks the structures that it cannot know.")
        return None
    if limit is not None:
        potential.require_uncertainty()
    return limit


@np.errstate(divide="ignore", invalid="ignore")
def shares_of_limit(uncertainties: np.ndarray, limits: np.ndarray | float) -> np.ndarray:
    """[atoms], above one where the guard stops. All are in eV/Å."""
    return np.nan_to_num(uncertainties / limits, nan=0, posinf=np.inf)


class Guard:
    """With "auto", it checks a new structure at once, and ever more rarely while its trajectory is sound."""

    def __init__(self, potential: Potential, max_uncertainty: MaxUncertainty) -> None:
        self.limit = checked_limit(potential, max_uncertainty)
        self._stride = self._wait = 0

    def is_due(self, is_new: bool) -> bool:
        """Asked once for each call of the model. A structure `is_new` unless it continues a trajectory."""
        if self.limit != "auto":
            return self.limit is not None
        if is_new:
            self._stride = self._wait = 0
        self._wait -= 1
        return self._wait <= 0

    def check(self, uncertainties: np.ndarray, auto_limits: np.ndarray, frame: Callable[[], Atoms]) -> None:
        """The arrays [atoms] are in eV/Å."""
        if self.limit is None:
            return
        limits = auto_limits if self.limit == "auto" else self.limit
        shares = shares_of_limit(uncertainties, limits)
        atom = int(shares.argmax())
        longest = 0 if np.isinf(limits).any() else _stride_at(shares[atom])  # an exempt atom is not sound
        self._stride = self._wait = min(2 * self._stride + 1, longest)
        if shares[atom] <= 1:
            return
        atoms = frame()
        reason = (
            f"above the limit of {auto_limits[atom]:.3g}, as the training data lack surroundings like its own"
            if self.limit == "auto"
            else f"above max_uncertainty={self.limit:g}"
        )
        raise UncertaintyError(
            f"The force on atom {atom} ({atoms.symbols[atom]}) is uncertain by {uncertainties[atom]:.3g} "
            f"eV/Å, {reason}. Check the elements, their order and the units. If they are right, label this "
            "structure (the error's `atoms`) and train on it. To go on regardless, set max_uncertainty=None.",
            atoms,
            uncertainties,
        )


def _stride_at(share: float) -> int:
    """The longest up to half of the limit, and from there down to none."""
    return round(_LONGEST_STRIDE * np.clip(2 - 2 * share, 0, 1))
