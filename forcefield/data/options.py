"""What a user may say about a data file. Each field is a flag, a config key and a keyword argument."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ase.data import chemical_symbols

from forcefield.data.conventions.units import SIZES, size_of, unit_name
from forcefield.errors import InputError, suggest


def _option(description: str, default: bool | None = None) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(frozen=True)
class ReadOptions:
    """None leaves the choice to the file or its format."""

    energy_key: str | None = _option("the key that holds the energy")
    forces_key: str | None = _option("the key that holds the forces")
    stress_key: str | None = _option("the key that holds the stress")
    virial_key: str | None = _option("the key that holds the virial, which is minus volume times stress")
    energy_unit: str | None = _option(f"the unit of energies: {', '.join(SIZES['energy_unit'])}")
    length_unit: str | None = _option(f"the unit of lengths: {', '.join(SIZES['length_unit'])}")
    forces_unit: str | None = _option("the unit of forces, such as Hartree/Bohr, if not energy over length")
    stress_unit: str | None = _option(f"the unit of stress: {', '.join(SIZES['stress_unit'])}")
    pressure: bool = _option("the stress has a pressure's sign: positive under compression", False)
    flip_virial: bool = _option("the virial has the other sign: plus volume times stress", False)
    gradients: bool = _option("the stored forces are gradients of the energy", False)
    species: tuple[str, ...] | None = _option("the elements of a file with type numbers only, such as O,H")

    def __post_init__(self) -> None:
        for option in ("energy_key", "forces_key", "stress_key", "virial_key", "forces_unit", *SIZES):
            value = getattr(self, option)
            if value is None:
                continue
            if not isinstance(value, str) or not value.strip():
                raise InputError(f"{option} must be a name, not {value!r}.")
            if option in SIZES:
                object.__setattr__(self, option, unit_name(option, value))
        if self.forces_unit is not None:
            size_of("forces", self.forces_unit)
        for option in ("pressure", "flip_virial", "gradients"):
            if not isinstance(getattr(self, option), bool):
                raise InputError(f"{option} must be true or false, not {getattr(self, option)!r}.")
        if self.species is not None:
            object.__setattr__(self, "species", _element_symbols(self.species))

    def differing_from(self, other: "ReadOptions") -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value != getattr(other, name)}

    def refuse_for_settled(self, reason: str) -> None:
        """For frames that have been read before. The options of their source would convert them twice."""
        for name, value in asdict(self).items():
            if value not in (None, False, "eV", "Angstrom", "eV/Angstrom^3"):
                raise InputError(
                    f"{reason}. Leave out the option {name}, or give it to `forcefield convert` with the "
                    "original data."
                )


def remedy(option: str, value: str) -> str:
    """How to set an option, for the end of a message."""
    return f"--{option.replace('_', '-')} {value} (config key {option})"


def switch(option: str) -> str:
    """How to turn an option on, for the end of a message."""
    return f"--{option.replace('_', '-')} (config key {option}: true)"


def _element_symbols(species: object) -> tuple[str, ...]:
    """Accept "O,H" as well as a list of symbols."""
    names = species.replace(",", " ").split() if isinstance(species, str) else species
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"species must be element symbols in order of type, such as O,H, not {species!r}.")
    symbols = tuple(name.strip().capitalize() for name in names)
    for symbol in symbols:
        if symbol not in chemical_symbols[1:]:
            raise InputError(f"'{symbol}' in species is no element. {suggest(symbol, chemical_symbols[1:])}")
    return symbols
