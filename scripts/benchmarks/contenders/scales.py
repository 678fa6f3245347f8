"""What a peer's untrained network needs to know of the structures."""

from collections.abc import Sequence
from dataclasses import dataclass

from ase import Atoms
from ase.neighborlist import neighbor_list


@dataclass(frozen=True)
class Scales:
    cutoff: float  # Å
    numbers: list[int]
    neighbors: float  # per atom

    @classmethod
    def of(cls, frames: Sequence[Atoms], cutoff: float) -> "Scales":
        numbers = sorted({int(number) for atoms in frames for number in atoms.numbers})
        sample = frames[:: max(len(frames) // 30, 1)]
        edges = sum(len(neighbor_list("i", atoms, cutoff)) for atoms in sample)
        return cls(cutoff, numbers, edges / sum(map(len, sample)))
