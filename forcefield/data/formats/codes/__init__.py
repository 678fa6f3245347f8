"""What simulation programs write. The contents tell the program, whatever the file is called."""

import importlib
import re
from collections.abc import Iterator
from pathlib import Path

from forcefield.data.options import ReadOptions
from forcefield.data.record import Record

HEAD = 50_000  # characters; a job script may have written before the program

# By module: how a line near the start of the file begins.
_XYZ_SIGNS = {
    "cp2k_trajectory": r"\A\s*\d+[ \t]*\n\s*i\s*=\s*\d+,(?:\s*time\s*=\s*\S+,)?\s*E\s*=\s*\S+[ \t]*$",
    "ipi": r"\A\s*\d+[ \t]*\n.*CELL[({\[](?:abcABC|H|GENH)[)}\]]:",
}
_SIGNS = _XYZ_SIGNS | {
    "lammps": r"ITEM: TIMESTEP",
    "outcar": r"vasp\.\d.*(?:build|complex|gamma-only)",
    "vasprun": r"<modeling>",
    "ml_ab": r"The number of configurations\s+-{5}",
    "gaussian": r"Entering Gaussian System|Gaussian \d\d: +\S+-G\d\d",
    "orca": r"\* O +R +C +A \*",
    "espresso": r"Program PWSCF",
    "castep": r"\|.*(?:Welcome to|Materials Studio).*CASTEP",
    "cp2k": r"CP2K\| version",
}
# For a file that has lost its first lines, and that ASE knows by its name.
ASE_FORMATS = {"vasp-out": "outcar", "vasp-xml": "vasprun", "castep-castep": "castep"}


def program_of(head: str, is_xyz: bool = False) -> str | None:
    """The module that reads a file which starts with `head`, if it is one of these."""
    signs = _XYZ_SIGNS if is_xyz else _SIGNS
    pattern = "|".join(f"(?P<{name}>{sign})" for name, sign in signs.items())
    # A binary file may quote an output.
    match = re.search(f"(?m)^[ \t]{{0,99}}(?:{pattern})", head.partition("\0")[0])
    return match.lastgroup if match else None


def iter_records(program: str, path: Path, options: ReadOptions) -> Iterator[Record]:
    return importlib.import_module(f"{__name__}.{program}").iter_records(path, options)  # slow to import
