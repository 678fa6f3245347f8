"""Run a LAMMPS input that says `pair_style ${forcefield}`. It also works under mpirun."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from forcefield.cli.arguments import add_bridge_arguments
from forcefield.data.writing import refuse_overwriting
from forcefield.errors import InputError, RunError, require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bridge_arguments(parser)
    parser.add_argument("input", type=Path, metavar="INPUT", help="a LAMMPS input script")
    parser.add_argument("--charge", type=float, metavar="Q", help="the total (default: that of the atoms)")
    parser.add_argument("--spin", type=int, metavar="M", help="the multiplicity (default: the lowest)")
    parser.add_argument("--log", default="log.lammps", metavar="FILE", help="default: log.lammps")
    parser.add_argument(
        "--var", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="as in LAMMPS"
    )


def run(arguments: argparse.Namespace) -> None:
    if not arguments.input.is_file():
        raise InputError(f"{arguments.input}: no such file.")
    refuse_overwriting(Path(arguments.log), [arguments.input, arguments.model])

    from forcefield.integrations.lammps import attach
    from forcefield.integrations.lammps.style import INSTALL

    switches = ["-log", arguments.log, *(word for pair in arguments.var for word in ("-var", *pair))]
    with require("lammps", INSTALL).lammps(cmdargs=switches) as lmp, ExitStack() as stack:
        options = {name: getattr(arguments, name) for name in ("charge", "spin", "dtype", "device")}
        style, usual = attach(lmp, arguments.model, **options), sys.excepthook
        # LAMMPS prints a traceback through this hook, and raises an exception of its own.
        stack.callback(setattr, sys, "excepthook", usual)
        sys.excepthook = lambda *given: None if isinstance(given[1], InputError | RunError) else usual(*given)
        try:
            lmp.file(str(arguments.input))
        except Exception as error:  # it has no narrower class
            raise style.error or InputError(f"LAMMPS has stopped. {error}") from None
    if not style.is_used:
        raise InputError(
            f"{arguments.input} never ran the model. It needs `pair_style ${{forcefield}}` and a run."
        )
