"""A trained model as an ML-IAP pair style of LAMMPS."""

import os
from typing import Any

from forcefield.errors import InputError
from forcefield.extras import require
from forcefield.integrations.lammps.style import INSTALL, PairStyle
from forcefield.integrations.loading import Precision, fixed_potential

__all__ = ["attach"]


def attach(
    lmp: Any,
    model_path: str | os.PathLike[str],
    *,
    charge: float = 0,
    dtype: Precision = "float32",
    device: str = "auto",
) -> PairStyle:
    """Let the input of this `lammps.lammps` say `pair_style ${forcefield}`, and then `pair_coeff * * C Si`.

    `charge` is the system's total. After a run has failed, the result's `error` says why.
    """
    require("lammps", INSTALL)
    if not (lmp.has_package("ML-IAP") and lmp.has_package("PYTHON")):
        raise InputError(f"This LAMMPS lacks ML-IAP or its Python part: {INSTALL}")
    mliap, style = (
        require("lammps.mliap", INSTALL),
        PairStyle(lmp, fixed_potential(model_path, dtype, device), charge),
    )
    mliap.activate_mliappy(lmp)
    mliap.load_unified(style)
    lmp.commands_list(style.commands())
    return style
