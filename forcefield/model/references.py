"""The constant parts of the energy, and the compositions for which the training data fix their sum.

Adding a constant per element, or per state, changes no force. Energy labels settle only those sums of the
constants that their compositions span: ethanol's say nothing of methanol's.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from ase.formula import Formula

from forcefield.model.states import FREE_ATOM, GROUND
from forcefield.model.statistics import Statistics

Composition = tuple[str, int]  # a formula, and the position of its state

_TOLERANCE = 1e-6  # atoms


class Compositions:
    """The linear span of those that are `seen`. Its `basis` is the first of them that are independent."""

    def __init__(self, statistics: Statistics, seen: Iterable[Composition] = ()) -> None:
        self._statistics, states = statistics, statistics.states.known
        self._has_energy = [len(states) > 1 and each != GROUND for each in states]
        self.basis: list[Composition] = []
        self._unknown = np.eye(len(statistics.numbers) + len(states))  # projects onto what is not spanned
        for name, state in dict.fromkeys(seen):
            rest = self._rest(self.counts(name), state)
            if (size := np.linalg.norm(rest)) > _TOLERANCE:
                self.basis.append((name, state))
                self._unknown -= np.outer(rest, rest) / size**2

    def counts(self, name: str) -> np.ndarray:
        """[elements] of a formula."""
        counts, symbols = np.zeros(len(self._statistics.numbers)), self._statistics.symbols
        for symbol, count in Formula(name).count().items():
            counts[symbols.index(symbol)] = count
        return counts

    def includes(self, species: np.ndarray, state: int) -> bool:
        if len(self.basis) == len(self._statistics.numbers) + sum(self._has_energy):  # it spans all
            return True
        rest = self._rest(np.bincount(species, minlength=len(self._statistics.numbers)), state)
        return bool(rest @ rest < _TOLERANCE**2)

    def refusal(self, name: str) -> str:
        """Why the formula `name` gets no energy."""
        seen = [*dict.fromkeys(each for each, _ in self.basis)]
        listed = ", ".join(seen[:4]) + ", ..." * (len(seen) > 4)
        cause = f"their energies are those of {listed}" if seen else "they have no energies"
        return (
            f"the training data fix the energy of {name} only up to a constant, as {cause}. If you need "
            "only differences at this composition, as in dynamics and relaxations, set relative_energies"
        )

    def _rest(self, counts: np.ndarray, state: int) -> np.ndarray:
        rest = self._unknown[:, : len(counts)] @ counts
        if state != FREE_ATOM and self._has_energy[state]:
            rest += self._unknown[:, len(counts) + state]
        return rest


@dataclass(frozen=True, eq=False)
class References:
    atoms: np.ndarray  # [elements] eV
    states: np.ndarray  # [states] eV, of a whole frame
    compositions: Compositions

    @classmethod
    def of(cls, statistics: Statistics) -> Self:
        """Before any fit."""
        atoms, states = np.zeros(len(statistics.numbers)), np.zeros(len(statistics.states))
        return cls(atoms, states, Compositions(statistics))
