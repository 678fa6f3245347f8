"""The total charges and spins that a model was trained on."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ase.symbols import Symbols

from forcefield.data.frame import Frame
from forcefield.errors import InputError

MOST_STATES = 64


class State(NamedTuple):
    charge: float  # e
    excess: int  # the multiplicity above the lowest possible, so that any composition can have any state

    def __str__(self) -> str:
        return f"charge {self.charge:g}" + f" with {self.excess} more unpaired electrons" * (self.excess != 0)


GROUND = State(0, 0)


def formula(frame: Frame) -> str:
    return Symbols(frame.numbers).get_chemical_formula("hill")


def ion(frame: Frame) -> str:
    """Such as "H2O" or "H3O+1"."""
    return formula(frame) + (f"{rounded(frame.charge):+g}" if rounded(frame.charge) else "")


def rounded(charge: float) -> float:
    return round(charge, 4) + 0.0


def lowest_spin(frame: Frame) -> int:
    """The multiplicity with the fewest unpaired electrons."""
    return 1 + round(frame.numbers.sum() - frame.charge) % 2


@dataclass(frozen=True)
class States:
    """The network takes the state as an input only if there are several."""

    known: tuple[State, ...]
    spins: Mapping[str, Sequence[int]]  # the multiplicities of each ion that had any but its lowest

    @functools.cached_property
    def _takes_spin(self) -> bool:
        """Until one ion has had two spins, the model cannot tell a spin from a composition."""
        return any(len(each) > 1 for each in self.spins.values())

    def __len__(self) -> int:
        return len(self.known)

    def of(self, frame: Frame) -> int:
        """Its position in `known`. Refuses a state that the model cannot describe."""
        if frame.is_isolated_atom and not frame.charge and (len(self) == 1 or GROUND in self.known):
            return self.known.index(GROUND) if GROUND in self.known else 0
        charge = self._checked(frame.charge)
        if frame.spin is None and not self.spins:
            return self.known.index(State(charge, 0))
        lowest = lowest_spin(frame)
        seen = self.spins.get(ion(frame), (lowest,))
        spin = frame.spin or min(seen)
        if self._takes_spin:
            seen = [lowest + each.excess for each in self.known if each.charge == charge]
        if spin not in seen or State(charge, spin - lowest) not in self.known:
            usable = [str(each) for each in seen if State(charge, each - lowest) in self.known]
            known = f"{ion(frame)} at multiplicity {' or '.join(usable)}" if usable else self._listed()
            raise InputError(f"the spin multiplicity is {spin}, but the model knows {known} only")
        return self.known.index(State(charge, spin - lowest))

    def of_charge(self, charge: float) -> int:
        """The same for a system whose atoms are not known."""
        found = [at for at, each in enumerate(self.known) if each.charge == self._checked(charge)]
        if len(found) > 1:
            raise InputError(f"the model has several spins at charge {charge:g}, and none can be chosen here")
        return found[0]

    def _checked(self, charge: float) -> float:
        charges = sorted({each.charge for each in self.known})
        if rounded(charge) not in charges:
            listed = " or ".join(f"{each:g}" for each in charges)
            raise InputError(f"the charge is {charge:g}, but the model was trained on charge {listed} only")
        return rounded(charge)

    def _listed(self) -> str:
        return ", ".join(map(str, self.known))


class Census:
    """Collects states, on top of those that are `known`. A frame without a spin has the lowest."""

    def __init__(self, known: States | None = None) -> None:
        self._states = dict.fromkeys(known.known if known else ())
        self._spins = {name: {*spins} for name, spins in (known.spins if known else {}).items()}
        self._lowest: dict[str, int] = {}
        self._seen: set[tuple] = set()

    def add(self, frame: Frame) -> None:
        key = (bytes(sorted(frame.numbers.tolist())), frame.charge, frame.spin)
        if key in self._seen:
            return
        self._seen.add(key)
        lowest = lowest_spin(frame)
        spin = frame.spin or lowest
        self._states[State(rounded(frame.charge), spin - lowest)] = None
        self._spins.setdefault(ion(frame), set()).add(spin)
        self._lowest[ion(frame)] = lowest
        if len(self._states) > MOST_STATES:
            raise InputError(
                f"{frame.origin} brings the data to more than {MOST_STATES} combinations of total charge and "
                "spin, which is the limit. Check that the charges are totals."
            )

    def states(self) -> States:
        """Earlier states keep their positions."""
        unusual = {name: spins for name, spins in self._spins.items() if spins != {self._lowest.get(name)}}
        return States(tuple(self._states), {name: sorted(unusual[name]) for name in sorted(unusual)})
