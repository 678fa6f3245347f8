"""Some of a set's frames with their pairs, small enough to fit in a fraction of a second."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from forcefield.data.contacts import RADII
from forcefield.data.frame import ISOLATING_WIDTH, Frame
from forcefield.data.neighbors import find_neighbors
from forcefield.errors import InputError

MAX_FRAMES, MAX_ATOMS = 150, 6000
_MAX_ATOMS_PER_FRAME, _MAX_PAIRS = 1000, 200_000
_REACH, _LONGEST_CUTOFF = 2.0, 8.0  # of the mean spacing of atoms; Å, which holds a bond that is in Bohr


@dataclass(frozen=True)
class Sample:
    """Frames, with their N atoms and E pairs numbered straight through. Each pair appears both ways."""

    frames: list[Frame]
    cutoff: float  # Å
    numbers: np.ndarray  # [N] atomic numbers
    owners: np.ndarray  # [N] index of each atom's frame
    forces: np.ndarray  # [N, 3] eV/Å, NaN where they are no labels
    receivers: np.ndarray  # [E]
    senders: np.ndarray  # [E]
    vectors: np.ndarray  # [E, 3] Å, sender minus receiver
    distances: np.ndarray  # [E] Å
    contacts: np.ndarray  # [N] Å, to the nearest atom; infinite if none is within the cutoff
    ratios: np.ndarray  # [N] the contact ratio: the least distance over the sum of the two radii

    @property
    def is_dimer_scan(self) -> bool:
        """A scan may dwell on any stretch of a bond, so its typical distance or force proves little."""
        return all(len(each.numbers) <= 2 and each.narrowest_width >= ISOLATING_WIDTH for each in self.frames)


class Reservoir:
    """Keeps a fair choice of the frames that stream past: those with the lowest random tickets."""

    def __init__(self) -> None:
        self.kept: list[tuple[float, int, Frame]] = []  # by ticket, with the frame's number
        self._last_ticket = 1.0

    def add(self, tickets: Iterable[tuple[float, int, Frame]]) -> None:
        self.kept = sorted([*self.kept, *(each for each in tickets if each[0] < self._last_ticket)])
        atoms = np.cumsum([min(len(frame.numbers), _MAX_ATOMS_PER_FRAME) for *_, frame in self.kept])
        count = min(int(np.searchsorted(atoms, 2 * MAX_ATOMS)) + 1, MAX_FRAMES)
        if count <= len(self.kept):
            self.kept, self._last_ticket = self.kept[:count], self.kept[count - 1][0]


def labelled_forces(frame: Frame) -> np.ndarray:
    """[atoms, 3] eV/Å, NaN for an atom whose force is no label."""
    if frame.forces is None:
        return np.full_like(frame.positions, np.nan)
    return np.where(frame.force_weights[:, None] > 0, frame.forces, np.nan) if frame.arrays else frame.forces


def sample_of(frames: Iterable[Frame]) -> Sample | None:
    """None if no frame has a pair. The cutoff holds a few shells, whatever the unit of length really is."""
    frames = [*frames]
    spacings = [each for each in map(_spacing, frames) if each > 0]
    if not spacings:
        return None
    cutoff = min(_REACH * float(np.median(spacings)), _LONGEST_CUTOFF)
    chosen, pairs, offsets, pair_count = [], [], [0], 0
    for frame in map(_trimmed, frames):
        try:
            found = find_neighbors(frame.positions, frame.cell, frame.pbc, cutoff)
        except InputError:
            continue  # which is a finding of its own
        chosen.append(frame)
        pairs.append((found.receivers + offsets[-1], found.senders + offsets[-1], found.vectors))
        offsets.append(offsets[-1] + len(frame.numbers))
        pair_count += len(found.vectors)
        if offsets[-1] >= MAX_ATOMS or pair_count >= _MAX_PAIRS:
            break
    if not pair_count:
        return None

    receivers, senders, vectors = (np.concatenate(column) for column in zip(*pairs, strict=True))
    forces = np.concatenate([*map(labelled_forces, chosen)])
    owners = np.repeat(np.arange(len(chosen)), np.diff(offsets))
    numbers, distances = np.concatenate([frame.numbers for frame in chosen]), np.linalg.norm(vectors, axis=1)
    contacts, ratios = np.full((2, len(numbers)), np.inf)
    np.minimum.at(contacts, receivers, distances)
    np.minimum.at(ratios, receivers, distances / (RADII[numbers[receivers]] + RADII[numbers[senders]]))
    edges = receivers, senders, vectors, distances
    return Sample(chosen, cutoff, numbers, owners, forces, *edges, contacts, ratios)


def _spacing(frame: Frame) -> float:
    """Å, the edge of one atom's share of the cell, or of a cube around a molecule."""
    width = frame.volume ** (1 / 3) or float(np.linalg.norm(np.ptp(frame.positions, axis=0)))
    return width / len(frame.numbers) ** (1 / 3)


def _trimmed(frame: Frame) -> Frame:
    """A large frame cut down to a ball of atoms with their forces. Its other labels no longer apply."""
    if len(frame.numbers) <= _MAX_ATOMS_PER_FRAME:
        return frame
    remoteness = np.linalg.norm(frame.positions - frame.positions.mean(axis=0), axis=1)
    kept = np.argpartition(remoteness, _MAX_ATOMS_PER_FRAME)[:_MAX_ATOMS_PER_FRAME]
    forces = labelled_forces(frame)[kept]
    return Frame(frame.numbers[kept], frame.positions[kept], frame.cell, frame.pbc, forces=forces)
