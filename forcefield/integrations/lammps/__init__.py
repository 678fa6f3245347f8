"""A trained model as an ML-IAP pair style of LAMMPS."""

from typing import Any

from forcefield.data.structure import electronic_state
from forcefield.errors import InputError, refuse_unknown, require
from forcefield.integrations.lammps.style import INSTALL, PairStyle
from forcefield.model.device import chosen_device
from forcefield.model.loading import ModelLike, Precision, as_potential

__all__ = ["attach"]


def attach(
    lmp: Any,
    model_path: ModelLike,
    *,
    charge: float | None = None,
    spin: int | None = None,
    dtype: Precision = "float32",
    device: str = "auto",
    **unknown: Any,
) -> PairStyle:
    """Let the input of this `lammps.lammps` say `pair_style ${forcefield}`, and then `pair_coeff * * C Si`.

    `charge` is the system's total, by default that of its atoms, and `spin` its multiplicity. After a run has
    failed, the result's `error` says why.
    """
    refuse_unknown(unknown, attach)
    if not isinstance(lmp, require("lammps", INSTALL).lammps) or not lmp.lmp:
        raise InputError(f"lmp must be an open lammps.lammps(), not {lmp!r:.80}.")
    if not (lmp.has_package("ML-IAP") and lmp.has_package("PYTHON")):
        raise InputError(f"This LAMMPS lacks ML-IAP or its Python part: {INSTALL}")
    stated = {name: each for name, each in (("charge", charge), ("spin", spin)) if each is not None}
    electronic_state(stated, "attach")
    ranks = gpu = None
    if lmp.extract_setting("world_size") > 1:
        mpi, ranks = require("mpi4py.MPI", "conda install -c conda-forge mpi4py"), lmp.get_mpi_comm()
        machine = ranks.Split_type(mpi.COMM_TYPE_SHARED)
        gpu = machine.rank
        machine.Free()
    potential = as_potential(model_path, dtype, chosen_device(device, gpu))
    mliap, style = require("lammps.mliap", INSTALL), PairStyle(lmp, potential, stated, ranks)
    mliap.activate_mliappy(lmp)
    mliap.load_unified(style)
    lmp.commands_list(style.commands())
    return style
