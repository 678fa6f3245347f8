"""Which atoms lie within a cutoff of each other. The only importer of vesin."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import vesin
from ase.geometry import minkowski_reduce

from forcefield.errors import FrameError, InputError

MIN_DISTANCE = 1e-4  # Å; closer atoms count as one point
MAX_COORDINATE = 1e8  # Å; beyond it float64 no longer resolves 1e-8 Å
MAX_NEIGHBORS = 5_000  # per atom; diamond has 740 within 10 Å
MAX_DENSITY = 4.0  # atoms per Å³; diamond has 0.18
MAX_IMAGES = 200_000  # periodic copies of the cell to search
_FEW_ATOMS = 500
_FEW_IMAGES = 7**3


@dataclass(frozen=True)
class Neighbors:
    """A full list, sorted by receiver: each pair appears once in each direction."""

    receivers: np.ndarray  # [edges] int64
    senders: np.ndarray  # [edges] int64
    vectors: np.ndarray  # [edges, 3] float64, Å, from the receiver to the sender's image


def find_neighbors(positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray, cutoff: float) -> Neighbors:
    """List the pairs closer than `cutoff` (Å) among `positions` [atoms, 3].

    Rows of `cell` [3, 3] along which `pbc` [3] is false are ignored.
    """
    return Search(cutoff)(positions, cell, pbc)


class Search:
    """`find_neighbors` for one structure after another.

    With a `skin` (Å), it searches anew only when an atom has moved by half of that or the cell has changed.
    """

    def __init__(self, cutoff: float, skin: float = 0.0) -> None:
        self._cutoff = cutoff
        self._list = vesin.NeighborList(cutoff=cutoff, full_list=True, sorted=True, skin=skin, n_threads=1)

    def __call__(self, positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray) -> Neighbors:
        cutoff = self._cutoff
        positions = np.asarray(positions, dtype=np.float64)
        pbc = np.asarray(pbc, dtype=bool)
        box = np.where(pbc[:, None], np.asarray(cell, dtype=np.float64), 0.0)
        _check_positions(positions)
        if pbc.any():
            box = _searchable_cell(box.tobytes(), pbc.tobytes(), len(positions), cutoff)
        if len(positions) > _FEW_ATOMS:
            _check_crowding(positions, cutoff)

        receivers, senders, vectors, distances = self._list.compute(positions, box, pbc, "ijDd")
        if len(distances) and distances.min() < MIN_DISTANCE:
            edge = distances.argmin()
            first, second = sorted((receivers[edge], senders[edge]))
            images = " (periodic images count)" if pbc.any() else ""
            raise FrameError(
                f"atoms {first} and {second} are at the same point{images}; remove or move one",
                atom=int(first),
            )
        return Neighbors(
            receivers.astype(np.int64, copy=False), senders.astype(np.int64, copy=False), vectors
        )


def _check_positions(positions: np.ndarray) -> None:
    if len(positions) == 0:
        raise InputError("the structure has no atoms")
    usable = np.abs(positions) < MAX_COORDINATE
    if not usable.all():
        atom = int(np.argmin(usable.all(axis=1)))
        raise InputError(
            f"atom {atom} has the position {positions[atom].tolist()}; "
            f"coordinates must be finite and below {MAX_COORDINATE:g} Å"
        )


@functools.lru_cache(maxsize=4)  # most dynamics keep their cell
def _searchable_cell(box_bytes: bytes, pbc_bytes: bytes, atoms: int, cutoff: float) -> np.ndarray:
    """The box, or a less skewed cell of the same lattice."""
    box, pbc = np.frombuffer(box_bytes).reshape(3, 3), np.frombuffer(pbc_bytes, dtype=bool)
    periodic_vectors = box[pbc]
    if not (np.abs(periodic_vectors) < MAX_COORDINATE).all():
        raise InputError(
            f"the cell must be finite and below {MAX_COORDINATE:g} Å: {periodic_vectors.tolist()}"
        )
    extents = np.linalg.svd(periodic_vectors, compute_uv=False)
    if extents[-1] < MIN_DISTANCE:
        raise InputError(
            f"pbc is {pbc.tolist()}, but the cell's periodic vectors are zero or linearly dependent; "
            "give a cell, or set pbc to false"
        )
    heights, images = _images(periodic_vectors, cutoff)
    if images > _FEW_IMAGES:
        box = np.array(minkowski_reduce(box, pbc)[0])
        heights, images = _images(box[pbc], cutoff)
    neighbors = atoms * 4 / 3 * math.pi * cutoff**3 / extents.prod() if pbc.all() else 0.0
    if images > MAX_IMAGES or neighbors > MAX_NEIGHBORS:
        raise InputError(
            f"the cell (heights {np.round(heights, 4).tolist()} Å) is too small for {atoms} atoms and a "
            f"cutoff of {cutoff:g} Å: the limits are {MAX_NEIGHBORS} neighbours per atom and "
            f"{MAX_IMAGES} periodic images. Check the length unit"
        )
    return box


def _images(periodic_vectors: np.ndarray, cutoff: float) -> tuple[np.ndarray, float]:
    """The cell's heights in Å, and how many of its copies the cutoff spans."""
    heights = 1 / np.linalg.norm(np.linalg.pinv(periodic_vectors), axis=0)
    return heights, float(np.prod(2 * np.ceil(cutoff / heights) + 1))


def _check_crowding(positions: np.ndarray, cutoff: float) -> None:
    """Refuse a collapsed structure before its pairs, which grow as the square, are listed."""
    bins = np.floor(positions / cutoff).astype(np.int64)
    fullest = np.unique(bins @ np.array([1, 1 << 20, 1 << 40]), return_counts=True)[1].max()
    if fullest > min(MAX_NEIGHBORS / 4, max(MAX_DENSITY * cutoff**3, 50)):
        raise InputError(
            f"{fullest} atoms lie in one cube of {cutoff:g} Å, but the limits are {MAX_DENSITY:g} atoms "
            f"per Å³ and {MAX_NEIGHBORS} neighbours per atom. Check the length unit"
        )
