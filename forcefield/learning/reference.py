"""What an ASE calculator is set to: its level of theory, and its charge and spin."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.integrations.ase import Calculator

# The last parts of a setting's dotted name, in lower case.
_CHARGE = re.compile(r"(.*\.)?((tot_|total |net_?|hamiltonian_)?charge|contrl\.icharg)")
_MULTIPLICITY = re.compile(r"(.*\.)?(mult|multiplicity|spin)")
_UNPAIRED = re.compile(r"(.*\.)?(uhf|nopen|nupdown|tot_magnetization|fixed_spin_moment|spin)")
# How a calculation is run, as opposed to what it computes.
_MECHANICS = re.compile(
    r"(.*\.)?(verbos\w*|\w*print\w*|txt|label|prefix|directory|\w*dir|scratch|command|profile|restart\w*|chk"
    r"|cache\w*|device|mem|memory|n?proc\w*|\w*threads|parallel\..*|ncore|npar|kpar|lwave|lcharg|guess|algo"
    r"|max_?(iter\w*|cycles?|scf)|nelm|electron_maxstep|sc_iter_limit|mixer\w*|mixing_(beta|mode|ndim)|[ab]mix\w*)"
)
_OF_ONE_CELL = re.compile(r"(.*\.)?(kpts|kpts\.size|kpoints?_mp_grid|k_grid|nelect|nbands|nbnd|magmom)")
_DENSITY = re.compile(r"(.*\.)?(kspacing|kpts\.density|kpoints?_mp_spacing|k_grid_density)")
# These take a state from their settings alone, and compute the neutral or the lowest one otherwise.
_NEEDS_SPIN = {"ORCA", "Psi4", "CP2K", "Turbomole", "Dftb"}
_NEEDS_CHARGE = _NEEDS_SPIN | {
    *("Abinit", "Aims", "Castep", "Espresso", "GAMESSUS", "GPAW", "NWChem", "QChem", "Siesta", "Vasp")
}
_QUANTUM = _NEEDS_CHARGE | {
    "FileIOCalculator",
    "GenericFileIOCalculator",
    "SocketIOCalculator",
    "TBLite",
    "XTB",
}


def settings_of(reference: Any) -> dict[str, Any]:
    """Its parameters and those of the calculators within it, by dotted name, as JSON holds them."""
    return {
        key: value
        for place, each in _calculators(reference)
        for key, value in _flattened(_parameters(each), place)
    }


def _parameters(calculator: Any) -> Any:
    if isinstance(calculator, Calculator):
        return {"weights": calculator.potential.digest(), "dispersion": calculator.potential.dispersion}
    return getattr(calculator, "parameters", None)


def is_theory(key: str) -> bool:
    """Whether a change of this setting may change the labels."""
    return not _MECHANICS.fullmatch(key.lower())


def suits_one_cell(reference: Any) -> str | None:
    """Why its labels would be wrong in a cell of another size, if they would."""
    settings = {key.lower(): value for key, value in settings_of(reference).items()}
    densities = [key for key, value in settings.items() if key.endswith("kpts") and isinstance(value, float)]
    for key in settings.keys() - densities:
        if _OF_ONE_CELL.fullmatch(key):
            return f"The reference's {key} suits cells of one size only"
    if _kinds(reference) & _QUANTUM and not (densities or any(map(_DENSITY.fullmatch, settings))):
        return "Without a density of k-points, the reference suits cells of one size only"
    return None


def _kinds(reference: Any) -> set[str]:
    return {kind.__name__ for _, each in _calculators(reference) for kind in type(each).__mro__}


def check_state(frame: Frame, reference: Any) -> None:
    """Labels are stored with the frame's charge and spin, so the reference must compute no others."""
    # Not `isinstance`, as Turbomole's `uhf` is a switch.
    settings = {key: value for key, value in settings_of(reference).items() if type(value) in (int, float)}
    kinds = _kinds(reference)
    charges = {key: [value] for key, value in settings.items() if _CHARGE.fullmatch(key.lower())}
    spins = {key: each for key, value in settings.items() if (each := _multiplicities(key.lower(), value))}
    spin = frame.spin or frame.lowest_spin
    needs_charge = frame.charge and "nelect" not in settings and kinds & _NEEDS_CHARGE
    cases = [("charge", frame.charge, charges, needs_charge)]
    cases += [("spin", spin, spins, frame.spin_excess and kinds & _NEEDS_SPIN)]
    for name, own, found, needs in cases:
        for key, values in found.items():
            if not any(_is_same(frame, name, each) for each in values):
                raise InputError(
                    f"{frame.origin} has {name} {own:g}, but the reference is set to {values[0]:g}, by "
                    f"{key}={settings[key]}. Make them agree, in atoms.info['{name}'] or in the reference."
                )
        if needs and not found:
            raise InputError(
                f"{frame.origin} has {name} {own:g}, but {min(needs)} takes that from its own settings only. "
                "Set it there too."
            )


def _multiplicities(key: str, value: float) -> list[float]:
    """Codes differ in what `spin` means, but only one meaning fits a count of electrons."""
    meanings = [value] * bool(_MULTIPLICITY.fullmatch(key)) + [value + 1] * bool(_UNPAIRED.fullmatch(key))
    return [each for each in meanings if each >= 1]  # a lower one leaves the spin open


def _is_same(frame: Frame, name: str, value: Any) -> bool:
    other = dataclasses.replace(frame, **{name: value})
    return (other.charge, other.spin_excess) == (frame.charge, frame.spin_excess)


def _calculators(reference: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """With those that ASE's sums, dispersion corrections and sockets wrap."""
    yield place, reference
    wrapped = [getattr(reference, name, None) for name in ("dft", "calc")]
    wrapped += getattr(getattr(reference, "mixer", None), "calcs", [])
    for number, each in enumerate(each for each in wrapped if hasattr(each, "get_forces")):
        yield from _calculators(each, f"{place}{number}.")


def _flattened(parameters: Any, place: str) -> Iterator[tuple[str, Any]]:
    for key, given in parameters.items() if isinstance(parameters, Mapping) else ():
        if isinstance(given, Mapping):
            yield from _flattened(given, f"{place}{key}.")
        elif (value := _plain(given)) is not None:
            yield f"{place}{key}", value


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return value if isinstance(value, str | int | float) else None
