"""The units that data may come in, and their sizes in eV and Å."""

from ase import units

from forcefield.errors import InputError, suggest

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

_OTHER_SPELLINGS = {
    "Hartree": ("ha", "eh"),
    "Ry": ("rydberg",),
    "Angstrom": ("a", "å", "ang", "ångström"),
    "eV/Angstrom^3": tuple(
        f"ev/{length}{cubed}" for length in ("a", "å", "ang", "angstrom") for cubed in ("3", "^3", "**3", "³")
    ),
}


def unit_name(option: str, spelling: str) -> str:
    """The name in `SIZES[option]` of a unit written in any letter case."""
    word = spelling.strip().lower()
    for name in SIZES[option]:
        if word == name.lower() or word in _OTHER_SPELLINGS.get(name, ()):
            return name
    raise InputError(f"Unknown {option} '{spelling}'. {suggest(spelling, SIZES[option])}")
