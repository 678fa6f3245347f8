"""What the network has to learn: the labels, less the part of the potential that has no weights.

Taking that part off once spares every step its cost.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from forcefield.graph import Example, Structure, bounded_batches
from forcefield.potential import Potential, derive


@dataclass(frozen=True, eq=False)
class Target:
    """One frame. A missing label is zero, and so is its count."""

    structure: Structure
    energy: float  # eV
    forces: np.ndarray  # [atoms, 3] eV/Å
    virial: np.ndarray  # [3, 3] eV
    counts: np.ndarray  # [3]: how many energies, force vectors and virials it brings to the loss
    weight: float


def make_targets(potential: Potential, examples: Iterable[Example]) -> Iterator[Target]:
    for batch in bounded_batches(examples):
        graph = potential.graph(batch)
        priors = derive(graph, *potential.prior(graph)).split(batch)
        for (frame, prior), (_, structure) in zip(priors, batch, strict=True):
            energy, forces, virial = 0.0, np.zeros_like(prior.forces), np.zeros((3, 3))
            counts = np.zeros(3, dtype=np.int64)
            if frame.energy is not None:
                energy, counts[0] = frame.energy - prior.energy, 1
            if frame.forces is not None:
                forces, counts[1] = frame.forces - prior.forces, len(forces)
            if frame.stress is not None and prior.stress is not None:
                virial, counts[2] = -structure.volume * (frame.stress - prior.stress), 1
            yield Target(structure, energy, forces, virial, counts * (frame.weight > 0), frame.weight)
