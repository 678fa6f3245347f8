"""Some of a set's frames with their pairs, small enough to audit in a fraction of a second."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from forcefield.data.contacts import RADII
from forcefield.data.frame import ISOLATING_WIDTH, Frame
from forcefield.data.neighbors import find_neighbors
from forcefield.errors import InputError

OVERLAP_RATIO = 0.7  # a contact ratio below which forces may have any size
MAX_FRAMES = 150
MAX_ATOMS = 6000
MAX_ATOMS_PER_FRAME = 1000
MAX_PAIRS = 200_000
WANTED_NEIGHBORS = 20
# From bonds whose length in nm was taken as Å up to those whose length in Bohr was.
CUTOFFS = np.geomspace(0.25, 8.0, 20)


@dataclass(frozen=True)
class Sample:
    """Frames, with their N atoms and E pairs numbered straight through. Each pair appears both ways."""

    frames: list[Frame]
    full_sizes: list[int]  # each frame's number of atoms before any trimming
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
    def is_whole(self) -> np.ndarray:
        """[frames] bool: not trimmed."""
        return np.array([len(frame.numbers) for frame in self.frames]) == self.full_sizes

    @property
    def is_dimer_scan(self) -> bool:
        """A scan may dwell on any stretch of a bond, so its typical distance or force proves little."""
        return all(len(each.numbers) <= 2 and each.narrowest_width >= ISOLATING_WIDTH for each in self.frames)

    @property
    def median_force(self) -> float:
        """eV/Å; zero without forces."""
        sizes = np.linalg.norm(self.forces, axis=1)
        return 0.0 if np.isnan(sizes).all() else float(np.nanmedian(sizes))

    @property
    def typical_ratio(self) -> float:
        return float(np.quantile(self.ratios, 0.5, method="nearest"))


class Reservoir:
    """Keeps a fair choice of the frames that stream past: those with the lowest random tickets."""

    def __init__(self) -> None:
        self.kept: list[tuple[float, int, Frame]] = []  # by ticket, with the frame's number
        self._last_ticket = 1.0

    def add(self, tickets: Iterable[tuple[float, int, Frame]]) -> None:
        self.kept = sorted([*self.kept, *(each for each in tickets if each[0] < self._last_ticket)])
        atoms = np.cumsum([min(len(frame.numbers), MAX_ATOMS_PER_FRAME) for *_, frame in self.kept])
        count = min(int(np.searchsorted(atoms, 2 * MAX_ATOMS)) + 1, MAX_FRAMES)
        if count <= len(self.kept):
            self.kept, self._last_ticket = self.kept[:count], self.kept[count - 1][0]


def labelled_forces(frame: Frame) -> np.ndarray:
    """[atoms, 3] eV/Å, NaN for an atom whose force is no label."""
    if frame.forces is None:
        return np.full_like(frame.positions, np.nan)
    return np.where(frame.force_weights[:, None] > 0, frame.forces, np.nan) if frame.arrays else frame.forces


def sample_of(frames: Iterable[Frame]) -> Sample | None:
    """None if no frame has two atoms or a periodic image."""
    chosen, full_sizes, pairs, offsets = [], [], [], [0]
    cutoff, pair_count = None, 0
    for whole in frames:
        frame = _trimmed(whole)
        try:
            cutoff = cutoff or _choose_cutoff(frame)
            found = find_neighbors(frame.positions, frame.cell, frame.pbc, cutoff)
        except InputError:
            continue  # which is a finding of its own
        chosen.append(frame)
        full_sizes.append(len(whole.numbers))
        pairs.append((found.receivers + offsets[-1], found.senders + offsets[-1], found.vectors))
        offsets.append(offsets[-1] + len(frame.numbers))
        pair_count += len(found.vectors)
        if offsets[-1] >= MAX_ATOMS or pair_count >= MAX_PAIRS:
            break
    if cutoff is None or pair_count == 0:
        return None

    receivers, senders, vectors = (np.concatenate(column) for column in zip(*pairs, strict=True))
    forces = np.concatenate([*map(labelled_forces, chosen)])
    owners = np.repeat(np.arange(len(chosen)), np.diff(offsets))
    numbers, distances = np.concatenate([frame.numbers for frame in chosen]), np.linalg.norm(vectors, axis=1)
    contacts, ratios = np.full((2, len(numbers)), np.inf)
    np.minimum.at(contacts, receivers, distances)
    np.minimum.at(ratios, receivers, distances / (RADII[numbers[receivers]] + RADII[numbers[senders]]))
    edges = receivers, senders, vectors, distances
    return Sample(chosen, full_sizes, cutoff, numbers, owners, forces, *edges, contacts, ratios)


def _choose_cutoff(frame: Frame) -> float:
    """A cutoff that holds a few shells of neighbours, whatever the unit of length really is."""
    for cutoff in CUTOFFS:
        pairs = len(find_neighbors(frame.positions, frame.cell, frame.pbc, cutoff).vectors)
        if pairs >= WANTED_NEIGHBORS * len(frame.numbers):
            break
    return float(cutoff)


def _trimmed(frame: Frame) -> Frame:
    """A large frame cut down to a ball of atoms with their forces. Its energy no longer applies."""
    if len(frame.numbers) <= MAX_ATOMS_PER_FRAME:
        return frame
    remoteness = np.linalg.norm(frame.positions - frame.positions.mean(axis=0), axis=1)
    kept = np.argpartition(remoteness, MAX_ATOMS_PER_FRAME)[:MAX_ATOMS_PER_FRAME]
    forces = None if frame.forces is None else labelled_forces(frame)[kept]
    numbers, positions = frame.numbers[kept], frame.positions[kept]
    return replace(frame, numbers=numbers, positions=positions, forces=forces, energy=None, arrays={})
