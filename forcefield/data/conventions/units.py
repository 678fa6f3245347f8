"""The units that data may come in, and their sizes in eV and Å."""

import math
import re
from functools import cache

from ase import units

from forcefield.errors import InputError

SIZES: dict[str, dict[str, float]] = {
    "energy_unit": {
        "eV": 1.0,
        "meV": 1e-3,
        "kcal/mol": units.kcal / units.mol,
        "kJ/mol": units.kJ / units.mol,
        "Hartree": units.Hartree,
        "Ry": units.Rydberg,
    },
    "length_unit": {"Angstrom": 1.0, "Bohr": units.Bohr, "nm": units.nm},
    "stress_unit": {"eV/Angstrom^3": 1.0, "GPa": units.GPa, "kbar": 1e3 * units.bar, "bar": units.bar},
}

_EXAMPLES = {"forces": "Hartree/Bohr", "stress": "GPa"}
_OTHER_SPELLINGS = {
    "Hartree": ("ha", "eh", "hartrees"),
    "Ry": ("rydberg",),
    "Angstrom": ("a", "å", "ang", "ångström", "angstroms"),
    "eV/Angstrom^3": tuple(
        f"ev/{length}{cubed}" for length in ("a", "å", "ang", "angstrom") for cubed in ("3", "^3", "**3", "³")
    ),
}
_SYSTEMS = {  # LAMMPS's "real", and atomic units
    "real": "kcal/mol",
    **dict.fromkeys(("atomic", "au", "a.u", "electron"), "Hartree Bohr"),
    "kcal": "kcal/mol",
    "kj": "kJ/mol",
}


def units_in(text: str) -> list[tuple[str, str]]:
    """The option and the name of each unit that free text names."""
    found = re.findall(r"a\.u\b|[^\W\d_]+", text.lower())
    words = {each.removesuffix("s") for word in found for each in _SYSTEMS.get(word, word).lower().split()}
    return [
        (option, name)
        for option, names in SIZES.items()
        for name in names
        if words & {name.lower(), *_OTHER_SPELLINGS.get(name, ())}
    ]


def size_of(label: str, spelling: str) -> float:
    """The size in eV and Å of a unit for `label`, such as Ha/Bohr for forces or eV/Ang/Ang/Ang for stress."""
    energy, *lengths = re.split(r"(?i)/(?!mol)", re.sub(r"[\s()]", "", spelling))
    if label == "stress" and not lengths:
        return SIZES["stress_unit"][unit_name("stress_unit", spelling)]
    if len(lengths) == 1 and (cubed := re.fullmatch(r"(.+?)(?:\^3|\*\*3|3|³)", lengths[0])):
        lengths = [cubed[1]] * 3
    if len(lengths) != {"forces": 1, "stress": 3}.get(label, 0):
        example = _EXAMPLES.get(label, "Hartree")
        raise InputError(f"'{spelling}' is no unit of the {label}. Write it like {example}.")
    size = SIZES["energy_unit"][unit_name("energy_unit", energy)]
    return size / math.prod(SIZES["length_unit"][unit_name("length_unit", each)] for each in lengths)


@cache
def spellings(option: str) -> dict[str, str]:
    """The names in `SIZES[option]`, by each way to write them in lower case."""
    return {word: name for name in SIZES[option] for word in (name.lower(), *_OTHER_SPELLINGS.get(name, ()))}


def unit_name(option: str, spelling: str) -> str:
    """The name in `SIZES[option]` of a unit written in any letter case."""
    if name := spellings(option).get(spelling.strip().lower()):
        return name
    # The nearest spelling is no advice: MPa is one letter from GPa.
    molar = spellings(option).get(f"{spelling.strip().lower()}/mol")
    advice = f"Did you mean '{molar}'?" if molar else f"The choices are {', '.join(SIZES[option])}."
    raise InputError(f"Unknown {option} '{spelling}'. {advice}")
