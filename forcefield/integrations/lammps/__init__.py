"""A trained model in LAMMPS: here through Python and ML-IAP, or natively by `exporting` and `building`."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from forcefield.data.structure import state_info
from forcefield.data.writing import refuse_overwriting
from forcefield.errors import InputError, RunError, as_path, refuse_unknown, require
from forcefield.integrations.lammps.style import INSTALL, PairStyle
from forcefield.model.device import chosen_device
from forcefield.model.guard import MaxUncertainty
from forcefield.model.loading import ModelLike, Precision, as_potential


def lammps(
    model: ModelLike,
    input: str | os.PathLike[str],
    *,
    log: str | os.PathLike[str] = "log.lammps",
    var: Mapping[str, Any] | None = None,
    **options: Any,
) -> None:
    """Run the script `input` in a new LAMMPS, with the variables `var`. The `options` go to `attach`."""
    refuse_unknown(options, lammps, attach)
    if not (script := as_path(input, "input")).is_file():
        raise InputError(f"{script}: no such file.")
    if not isinstance(var, Mapping | None):
        raise InputError(f"var must map names to values, not {var!r:.80}.")
    inputs = [script, as_path(model, "model")] if isinstance(model, str | os.PathLike) else [script]
    refuse_overwriting(log := as_path(log, "log"), inputs)
    switches = ["-log", log, *(word for pair in (var or {}).items() for word in ("-var", *pair))]
    with require("lammps", INSTALL).lammps(cmdargs=[*map(str, switches)]) as lmp:
        style, usual = attach(lmp, model, **options), sys.excepthook
        # LAMMPS prints a traceback through this hook, and raises an exception of its own.
        sys.excepthook = lambda *given: None if isinstance(given[1], InputError | RunError) else usual(*given)
        try:
            lmp.file(str(script))
        except Exception as error:  # it has no narrower class
            raise style.error or InputError(f"LAMMPS has stopped. {error}") from None
        finally:
            sys.excepthook = usual
    if not style.is_used:
        raise InputError(f"{script} never ran the model. It needs `pair_style ${{forcefield}}` and a run.")


def attach(
    lmp: Any,
    model_path: ModelLike,
    *,
    charge: float | None = None,
    spin: int | None = None,
    dtype: Precision = "float32",
    device: str = "auto",
    max_uncertainty: MaxUncertainty = "auto",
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
    stated = state_info(charge, spin, "attach")
    ranks = gpu = None
    if lmp.extract_setting("world_size") > 1:
        mpi, ranks = require("mpi4py.MPI", "conda install -c conda-forge mpi4py"), lmp.get_mpi_comm()
        machine = ranks.Split_type(mpi.COMM_TYPE_SHARED)
        gpu = machine.rank
        machine.Free()
    potential = as_potential(model_path, dtype, chosen_device(device, gpu))
    mliap, style = require("lammps.mliap", INSTALL), PairStyle(lmp, potential, stated, ranks, max_uncertainty)
    mliap.activate_mliappy(lmp)
    mliap.load_unified(style)
    lmp.commands_list(style.commands())
    return style
