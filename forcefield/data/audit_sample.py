"""A share of a file's frames with their pairs, small enough to audit in a fraction of a second."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.neighbors import find_neighbors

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
    forces: np.ndarray  # [N, 3] eV/Å, NaN where the frame has none
    receivers: np.ndarray  # [E]
    senders: np.ndarray  # [E]
    vectors: np.ndarray  # [E, 3] Å, sender minus receiver
    distances: np.ndarray  # [E] Å


def draw_sample(frames: Sequence[Frame]) -> Sample | None:
    """The same sample on every call, or None if no frame has two atoms or a periodic image."""
    order = np.random.default_rng(0).permutation(len(frames))[:MAX_FRAMES]
    chosen, full_sizes, pairs, offsets = [], [], [], [0]
    cutoff, pair_count = None, 0
    for whole in (frames[index] for index in order.tolist()):
        if whole.is_isolated_atom or whole.weight == 0:
            continue
        frame = _trimmed(whole)
        try:
            cutoff = cutoff or _choose_cutoff(frame)
            found = find_neighbors(frame.positions, frame.cell, frame.pbc, cutoff)
        except InputError:
            continue  # Training lists the pairs of every frame, and reports this with its place.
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
    forces = [np.full_like(f.positions, np.nan) if f.forces is None else f.forces for f in chosen]
    return Sample(
        frames=chosen,
        full_sizes=full_sizes,
        cutoff=cutoff,
        numbers=np.concatenate([frame.numbers for frame in chosen]),
        owners=np.repeat(np.arange(len(chosen)), np.diff(offsets)),
        forces=np.concatenate(forces),
        receivers=receivers,
        senders=senders,
        vectors=vectors,
        distances=np.linalg.norm(vectors, axis=1),
    )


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
    forces = None if frame.forces is None else frame.forces[kept]
    return replace(
        frame, numbers=frame.numbers[kept], positions=frame.positions[kept], forces=forces, energy=None
    )
