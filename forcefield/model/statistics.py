"""What a model knows of the structures that it was trained on."""

import functools
from dataclasses import dataclass

import numpy as np
from ase.data import chemical_symbols, covalent_radii

from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.model.states import States


@dataclass(frozen=True, eq=False)
class Statistics:
    numbers: np.ndarray  # [elements] atomic numbers, rising
    shortest_distances: np.ndarray  # [elements, elements] Å, symmetric
    sparse_distances: np.ndarray  # the same; below these, the data are too few to hold a network
    groups: np.ndarray  # [elements] from zero; the elements of a group share their functions of distance
    force_scale: float  # eV/Å, the typical size of a force component
    states: States

    def __deepcopy__(self, memo: object) -> "Statistics":
        return self  # it never changes

    @property
    def symbols(self) -> list[str]:
        return [chemical_symbols[number] for number in self.numbers]

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """By atomic number, and −1 for another element."""
        places = np.full(len(chemical_symbols) + 1, -1)
        places[self.numbers] = np.arange(len(self.numbers))
        return places

    def most_alike(self, numbers: np.ndarray) -> np.ndarray:
        """For each atomic number, the position of that element here, or else of the nearest in size."""
        gaps = np.abs(np.log(covalent_radii[numbers, None] / covalent_radii[self.numbers]))
        return (gaps - (numbers[:, None] == self.numbers)).argmin(axis=1)

    def species(self, frame: Frame) -> np.ndarray:
        """Each atom's position [atoms] in `numbers`. Refuses another element."""
        species = self._places.take(frame.numbers, mode="clip")
        if len(species) and species.item(atom := species.argmin()) < 0:
            raise InputError(
                f"atom {atom} is {chemical_symbols[frame.numbers[atom]]}, but the model was trained "
                f"on {', '.join(self.symbols)} only"
            )
        return species
