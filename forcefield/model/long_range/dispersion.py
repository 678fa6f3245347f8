"""Grimme's D3 dispersion with Becke and Johnson's damping, without the three-body term, from `dftd3`."""

from typing import Any

import numpy as np
from ase import units
from ase.cell import Cell
from ase.data import chemical_symbols

from forcefield.data.frame import Frame
from forcefield.data.properties import Prediction
from forcefield.errors import InputError, require

MOST_ATOMS = 20_000  # the library's cost grows with their square

_HEAVIEST = 103
_REACH = 61 * units.Bohr  # just beyond the library's cutoff


def check_functional(functional: str, place: str = "dispersion") -> None:
    try:
        _damping(functional)
    except RuntimeError:
        known = "a functional that D3(BJ) has parameters for, such as pbe, pbesol, r2scan or b3lyp"
        raise InputError(f"{place} must be {known}, not '{functional}'.") from None


def correction(frame: Frame, functional: str) -> Prediction:
    """The energy in eV, the forces [atoms, 3] in eV/Å, and the stress [3, 3] in eV/Å³ or else zero."""
    found = _model(frame).get_dispersion(_damping(functional), grad=True)
    return Prediction(
        energy=float(found["energy"]) * units.Hartree,
        forces=found["gradient"] * (-units.Hartree / units.Bohr),
        stress=found["virial"] * (units.Hartree / (frame.volume or np.inf)),
    )


def hessian(frame: Frame, functional: str) -> np.ndarray:
    """[3 · atoms, 3 · atoms] eV/Å²"""
    return _model(frame).get_hessian(_damping(functional))["hessian"] * (units.Hartree / units.Bohr**2)


def _library() -> Any:
    return require("dftd3.interface", "pip install dftd3")


def _damping(functional: str) -> Any:
    return _library().RationalDampingParam(method=functional, atm=False)


def _model(frame: Frame) -> Any:
    if len(frame.numbers) > MOST_ATOMS:
        raise InputError(f"dispersion is for at most {MOST_ATOMS} atoms, not {len(frame.numbers)}")
    if (heaviest := frame.numbers.max()) > _HEAVIEST:
        raise InputError(f"D3 has no dispersion for {chemical_symbols[heaviest]}")
    if not frame.pbc.any():
        return _library().DispersionModel(frame.numbers, frame.positions / units.Bohr)
    # The library repeats a cell along all axes or none. So an open axis gets more vacuum than it can reach.
    cell = Cell(np.where(frame.pbc[:, None], frame.cell, 0)).complete()
    spans = np.ptp(cell.scaled_positions(frame.positions), axis=0)
    cell = Cell(cell * np.where(frame.pbc, 1, spans + _REACH)[:, None]).minkowski_reduce()[0]
    positions = cell.scaled_positions(frame.positions) % 1 @ cell
    return _library().DispersionModel(
        frame.numbers, positions / units.Bohr, cell.array / units.Bohr, np.ones(3, bool)
    )
