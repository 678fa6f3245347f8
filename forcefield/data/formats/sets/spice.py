"""What is particular to the HDF5 files of SPICE."""

import re
from typing import Any

import numpy as np

from forcefield.data.options import ReadOptions
from forcefield.data.structure import descriptors
from forcefield.errors import InputError

POSITIONS = "conformations"
CONVENTIONS = ReadOptions(
    energy_key="dft_total_energy",
    forces_key="dft_total_gradient",
    gradients=True,
    energy_unit="Hartree",
    length_unit="Bohr",
)
UNITS = {"dipole": "e Bohr"}

_LABELS = {"scf_dipole": "dipole", "mbis_charges": "charges"}
# Bond orders and higher multipoles, which are many times the size of the labels.
_UNREAD = re.compile(r".*_indices|mbis_\w+poles|scf_quadrupole")
_ION = re.compile(r"\[[^\[\]+-]*(\++|-+)(\d{0,2})[^\[\]]*\]")  # such as [O-:3] or [Ca+2]


def renamed(datasets: dict[str, Any]) -> dict[str, Any]:
    return {_LABELS.get(key, key): each for key, each in datasets.items() if not _UNREAD.fullmatch(key)}


def add_charge(info: dict[str, Any], arrays: dict[str, np.ndarray], origin: str) -> None:
    """No key has the total charge. The SMILES has it exactly, and the atoms' charges nearly."""
    if "charge" in descriptors(info, origin):
        return
    if isinstance(smiles := info.get("smiles"), str):
        ions = _ION.findall(smiles)
        info["charge"] = sum(int(signs[0] + (count or str(len(signs)))) for signs, count in ions)
    elif "charges" in arrays and np.isfinite(arrays["charges"]).all():
        info["charge"] = round(float(arrays["charges"].sum()))
    else:
        raise InputError(f"{origin}: none of 'smiles', 'mbis_charges' and 'total_charge' gives its charge.")
