"""What a model knows of the structures that it was trained on."""

from dataclasses import dataclass

import numpy as np
from ase.data import chemical_symbols, covalent_radii
from ase.symbols import Symbols

from forcefield.data.frame import Frame
from forcefield.errors import InputError


def formula(frame: Frame) -> str:
    return Symbols(frame.numbers).get_chemical_formula("hill")


def lowest_spin(frame: Frame) -> int:
    """The multiplicity with the fewest unpaired electrons."""
    return 1 + round(frame.numbers.sum() - frame.charge) % 2


@dataclass(frozen=True, eq=False)
class Domain:
    numbers: np.ndarray  # [elements] atomic numbers, rising
    shortest_distances: np.ndarray  # [elements, elements] Å, symmetric
    groups: np.ndarray  # [elements] from zero; the elements of a group share their functions of distance
    force_scale: float  # eV/Å, the typical size of a force component
    charge: float  # e, the total charge of every training frame
    spins: dict[str, int]  # by formula, the multiplicities of training frames that were not the lowest

    @property
    def symbols(self) -> list[str]:
        return [chemical_symbols[number] for number in self.numbers]

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    def most_alike(self, numbers: np.ndarray) -> np.ndarray:
        """For each atomic number, the position of that element here, or else of the nearest in size."""
        gaps = np.abs(np.log(covalent_radii[numbers, None] / covalent_radii[self.numbers]))
        return (gaps - (numbers[:, None] == self.numbers)).argmin(axis=1)

    def check_charge(self, charge: float) -> None:
        if charge != self.charge:
            raise InputError(
                f"the charge is {charge:g}, but the model was trained on charge {self.charge:g} only"
            )

    def species(self, frame: Frame) -> np.ndarray:
        """Each atom's position [atoms] in `numbers`. Refuses a frame that the model cannot describe."""
        species = np.searchsorted(self.numbers, frame.numbers).clip(max=len(self.numbers) - 1)
        unknown = self.numbers[species] != frame.numbers
        if unknown.any():
            atom = int(unknown.argmax())
            raise InputError(
                f"atom {atom} is {chemical_symbols[frame.numbers[atom]]}, but the model was trained "
                f"on {', '.join(self.symbols)} only"
            )
        if not (frame.is_isolated_atom and frame.charge == 0):
            self.check_charge(frame.charge)
        if frame.spin is not None and not frame.is_isolated_atom:
            known = self.spins.get(formula(frame), lowest_spin(frame))
            if frame.spin != known:
                raise InputError(
                    f"the spin multiplicity is {frame.spin}, but the model knows {formula(frame)} "
                    f"at multiplicity {known} only"
                )
        return species
