"""From what users give as a reference to an ASE calculator."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ase import Atoms
from ase.calculators.calculator import BaseCalculator, get_calculator_class
from ase.calculators.names import builtin, names

from forcefield.errors import InputError, located, suggest
from forcefield.integrations.ase import Calculator
from forcefield.model.loading import ModelLike, as_potential, is_pretrained
from forcefield.model.potential import Potential
from forcefield.model.pretrained import catalogue
from forcefield.storage.schema import section

Reference = BaseCalculator | ModelLike | Mapping[str, Any]

_LENIENT = ("emt", "lj", "morse")  # which ignore a setting that they do not know


def is_ase_name(value: object) -> bool:
    return isinstance(value, str) and value.lower() in names


def as_calculator(
    reference: Reference, device: str = "auto", dispersion: str | None = None
) -> BaseCalculator:
    """From a calculator, a model, one of ASE's names, or `{"calculator": name, **settings}`.

    Only a model gets the `dispersion`, and keeps its guard.
    """
    if is_ase_name(reference):
        reference = {"calculator": reference}
    if isinstance(reference, Mapping):
        return _by_name(**{str(key): value for key, value in reference.items()})
    if isinstance(reference, str) and not (is_pretrained(reference) or Path(reference).expanduser().exists()):
        begun = [each for each in catalogue.MODELS if each.startswith(reference.lower())]
        advice = f"Did you mean '{begun[0]}'?" if begun else suggest(reference, [*catalogue.MODELS, *names])
        raise InputError(f"reference must be a model or a calculator's name, not '{reference}'. {advice}")
    if isinstance(reference, str | os.PathLike | Potential):
        with located("reference"):
            potential = as_potential(reference)
        limit: Any = "auto" if "force_uncertainty" in potential.properties else None
        return Calculator(potential, device=device, max_uncertainty=limit, dispersion=dispersion)
    if not hasattr(reference, "get_forces") or isinstance(reference, type | Atoms):
        raise InputError(
            f"reference must be an ASE calculator, such as EMT(), or a model, not {reference!r:.80}."
        )
    return reference


def _by_name(calculator: object = None, **settings: Any) -> BaseCalculator:
    if calculator is None:
        raise InputError("reference.calculator is missing. Write it as in {calculator: lj, sigma: 2.5}.")
    if not is_ase_name(calculator):
        advice = suggest(str(calculator), names)
        raise InputError(f"reference.calculator must be one of ASE's names, not {calculator!r:.40}. {advice}")
    name = str(calculator).lower()
    try:
        kind = get_calculator_class(name)
        if name in _LENIENT:
            section(dict.fromkeys(settings), "reference", [*map(str.lower, kind.default_parameters)])
        return kind(**settings)
    except InputError:
        raise
    except Exception as error:  # each raises its own kind
        raise InputError(f"ASE cannot make the calculator '{calculator}': {error!r:.500}") from error


def is_cheap(calculator: BaseCalculator) -> bool:
    """Whether a thousand calls take minutes at most: a model, or one of ASE's own potentials."""
    modules = {f"ase.calculators.{name}" for name in builtin}
    return isinstance(calculator, Calculator) or type(calculator).__module__ in modules
