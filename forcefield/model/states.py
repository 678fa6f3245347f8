"""The total charges and spins that a model was trained on."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase.data import chemical_symbols
from ase.formula import Formula

from forcefield.data.frame import Frame
from forcefield.data.structure import has_implied_spin
from forcefield.errors import InputError

MOST_STATES = 64
FREE_ATOM = -1  # in place of a state's number: it has its reference energy, and no other


class State(NamedTuple):
    charge: float  # e
    excess: int  # the multiplicity above the lowest possible, so that any composition can have any state

    def __str__(self) -> str:
        return f"charge {self.charge:g}" + f" with {self.excess} more unpaired electrons" * (self.excess != 0)


GROUND = State(0, 0)
_TRIPLETS = ("O2", "S2", "OS", "HN", "Si2")  # in their ground state, so that ASE builds them with moments


def formula(frame: Frame) -> str:
    return _formula(np.bincount(frame.numbers).tobytes())


@functools.lru_cache(maxsize=1024)
def _formula(counts: bytes) -> str:
    pairs = zip(chemical_symbols, np.frombuffer(counts, np.intp).tolist(), strict=False)
    return Formula.from_dict({symbol: count for symbol, count in pairs if count}).format("hill")


def rounded(charge: float) -> float:
    return round(charge, 4) + 0.0


@dataclass(frozen=True)
class States:
    """The network takes the state as an input only if there are several.

    Until some formula has had two charges, the model cannot tell a charge from a composition, and takes a
    known formula only at its own. The same goes for spins.
    """

    known: tuple[State, ...]
    by_formula: Mapping[str, Sequence[int]]  # positions in `known`

    @functools.cached_property
    def _takes_charge(self) -> bool:
        return any(len(self._charges(each)) > 1 for each in self.by_formula.values())

    @functools.cached_property
    def _takes_spin(self) -> bool:
        return any(len(self._charges(each)) < len(each) for each in self.by_formula.values())

    def __len__(self) -> int:
        return len(self.known)

    def of(self, frame: Frame) -> int:
        """Its position in `known`, or FREE_ATOM. Refuses a state that the model cannot describe."""
        if frame.is_isolated_atom:
            if frame.charge:
                raise InputError("it is a lone ion, and models learn only the energies of neutral free atoms")
            return FREE_ATOM
        if frame.spin is None and self.known == ((rounded(frame.charge), 0),):
            return 0
        charge, name = self._checked(frame.charge), formula(frame)
        seen = self.by_formula.get(name, ())
        own = [self.known[at].excess for at in seen if self.known[at].charge == charge]
        if seen and not own and not self._takes_charge:
            other = self.known[seen[0]].charge
            raise InputError(f"the charge is {charge:g}, but the model knows {name} at charge {other:g} only")
        possible = [each.excess for each in self.known if each.charge == charge]
        usable = possible if self._takes_spin else own or [0] * (0 in possible)
        excess = frame.spin_excess if frame.spin else min(own, default=0)
        is_usual = name in _TRIPLETS and (charge, frame.spin) == (0, 3) and has_implied_spin(frame)
        if is_usual and not any(each.excess for each in self.known):
            excess = 0  # data without spins are of ground states
        if excess not in usable:
            spins = " or ".join(str(frame.lowest_spin + each) for each in sorted(usable))
            ion = name + f"{charge:+g}" * (charge != 0)
            known = f"{ion} at multiplicity {spins}" if usable else ", ".join(map(str, self.known))
            spin = frame.spin or frame.lowest_spin
            cause = " by its initial_magmoms" * bool(frame.spin and has_implied_spin(frame))
            raise InputError(f"the spin multiplicity is {spin}{cause}, but the model knows {known} only")
        return self.known.index(State(charge, excess))

    def _charges(self, positions: Sequence[int]) -> set[float]:
        return {self.known[at].charge for at in positions}

    def _checked(self, charge: float) -> float:
        if rounded(charge) not in (charges := self._charges(range(len(self)))):
            listed = " or ".join(f"{each:g}" for each in sorted(charges))
            raise InputError(f"the charge is {charge:g}, but the model was trained on charge {listed} only")
        return rounded(charge)


class StateCounter:
    """Collects states, after those that are `known`. A frame without a spin has the lowest."""

    def __init__(self, known: States | None = None) -> None:
        self._positions = {state: at for at, state in enumerate(known.known if known else ())}
        self._by_formula = {name: {*each} for name, each in (known.by_formula if known else {}).items()}

    def add(self, frame: Frame) -> None:
        state = State(rounded(frame.charge), frame.spin_excess)
        if state.excess % 2 and state.charge.is_integer():
            raise InputError(
                f"{frame.origin} has spin multiplicity {frame.spin}, which its count of electrons rules "
                "out. Check the charge. A doublet has spin=2, or unpaired_electrons=1."
            )
        position = self._positions.setdefault(state, len(self._positions))
        self._by_formula.setdefault(formula(frame), set()).add(position)
        if position == MOST_STATES:
            raise InputError(
                f"{frame.origin} brings the data to more than {MOST_STATES} combinations of total charge and "
                "spin, which is the limit. Check that the charges are totals."
            )

    def states(self) -> States:
        return States(
            tuple(self._positions), {name: sorted(each) for name, each in sorted(self._by_formula.items())}
        )
