"""Which atoms lie within a cutoff of each other. The only importer of vesin."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import vesin
from ase.geometry import minkowski_reduce
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from forcefield.errors import FrameError, InputError

MIN_DISTANCE = 1e-4  # Å; closer atoms count as one point
MAX_COORDINATE = 1e8  # Å; beyond it float64 no longer resolves 1e-8 Å
MAX_NEIGHBORS = 5_000  # per atom; diamond has 740 within 10 Å
MAX_DENSITY = 4.0  # atoms per Å³; diamond has 0.18
MAX_IMAGES = 200_000  # periodic copies of the cell to search
_FEW_ATOMS = 500
_FEW_IMAGES = 7**3
_FEW_PAIRS = 27 * _FEW_ATOMS**2  # as many as can be listed in a moment
_FEW_NEIGHBORS = 250  # always allowed, so that a short search can look into data of another length unit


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
    positions, box, pbc = _searchable(positions, cell, pbc, cutoff)
    receivers, senders, vectors, distances = _search(cutoff).compute(positions, box, pbc, "ijDd")
    if len(distances) and distances.min() < MIN_DISTANCE:
        edge = distances.argmin()
        first, second = sorted((receivers[edge], senders[edge]))
        images = " (periodic images count)" if pbc.any() else ""
        raise FrameError(
            f"atoms {first} and {second} are at the same point{images}; remove or move one", atom=int(first)
        )
    if (receivers[(limit := neighbor_limit(cutoff)) :] == receivers[:-limit]).any():  # they are sorted
        raise _crowded(f"an atom has more than {limit} neighbours within {cutoff:g} Å")
    receivers, senders = (each.astype(np.int64, copy=False) for each in (receivers, senders))
    return Neighbors(receivers, senders, vectors)


def candidates(
    positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray, cutoff: float, skin: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs within the cutoff plus a `skin`: a box [3, 3], each atom's first pair [atoms + 1], and those.

    A pair is four int32: how many of each vector of the box it spans, and its sender.
    """
    positions, box, pbc = _searchable(positions, cell, pbc, cutoff)
    search = _search(cutoff + skin)  # which owns the results
    ends, shifts = search.compute(positions, box, pbc, "PS", copy=False)
    pairs = np.empty((len(ends), 4), np.int32)
    pairs[:, :3], pairs[:, 3] = shifts, ends[:, 1]
    return box, ends[:, 0].searchsorted(np.arange(len(positions) + 1, dtype=ends.dtype)), pairs


def neighbor_limit(cutoff: float) -> int:
    return int(min(max(MAX_DENSITY * 4 / 3 * math.pi * cutoff**3, _FEW_NEIGHBORS), MAX_NEIGHBORS))


def has_fragments(near: Neighbors, atoms: int) -> bool:
    """Whether some atoms have no chain of neighbours between them."""
    edges = coo_array((np.ones(len(near.senders)), (near.receivers, near.senders)), shape=(atoms, atoms))
    return bool(connected_components(edges, directed=False)[0] > 1)


def _search(radius: float) -> vesin.NeighborList:
    return vesin.NeighborList(cutoff=radius, full_list=True, sorted=True, n_threads=1)


def _searchable(
    positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray, cutoff: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same three, once a search is known to end soon. The cell may be a less skewed one."""
    positions, pbc, copies = np.asarray(positions, dtype=np.float64), np.asarray(pbc, dtype=bool), 1.0
    box = np.where(pbc[:, None], np.asarray(cell, dtype=np.float64), 0.0)
    _check_positions(positions)
    if pbc.any():
        box, copies = _searchable_cell(box.tobytes(), pbc.tobytes(), cutoff)
    if len(positions) > _FEW_ATOMS or len(positions) ** 2 * copies > _FEW_PAIRS:
        _check_crowding(positions, box[pbc], cutoff, neighbor_limit(cutoff))
    return positions, box, pbc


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
def _searchable_cell(box_bytes: bytes, pbc_bytes: bytes, cutoff: float) -> tuple[np.ndarray, float]:
    """The box, or a less skewed cell of the same lattice; and how many of its copies the cutoff spans."""
    box, pbc = np.frombuffer(box_bytes).reshape(3, 3), np.frombuffer(pbc_bytes, dtype=bool)
    vectors = box[pbc]
    if not (np.abs(vectors) < MAX_COORDINATE).all():
        raise InputError(f"the cell must be finite and below {MAX_COORDINATE:g} Å: {vectors.tolist()}")
    if np.linalg.svd(vectors, compute_uv=False)[-1] < MIN_DISTANCE:
        raise InputError(
            f"pbc is {pbc.tolist()}, but the cell's periodic vectors are zero or linearly dependent; "
            "give a cell, or set pbc to false"
        )
    heights, images = _images(vectors, cutoff)
    if images > _FEW_IMAGES:
        box = np.array(minkowski_reduce(box, pbc)[0])
        heights, images = _images(box[pbc], cutoff)
    if images > MAX_IMAGES:
        raise InputError(
            f"the cell (heights {np.round(heights, 4).tolist()} Å) is too small for a cutoff of "
            f"{cutoff:g} Å: the limit is {MAX_IMAGES} periodic images. Check the length unit"
        )
    return box, images


def _images(periodic_vectors: np.ndarray, cutoff: float) -> tuple[np.ndarray, float]:
    """The cell's heights in Å, and how many of its copies the cutoff spans."""
    heights = 1 / np.linalg.norm(np.linalg.pinv(periodic_vectors), axis=0)
    return heights, float(np.prod(2 * np.ceil(cutoff / heights) + 1))


def _check_crowding(positions: np.ndarray, periodic_vectors: np.ndarray, cutoff: float, limit: int) -> None:
    """Refuse a collapsed structure before its pairs, which grow as the square, are listed."""
    to_bins, periods, thinness = _grid(periodic_vectors.tobytes(), cutoff)
    bins = np.floor(positions @ to_bins).astype(np.int64)
    bins[:, : len(periods)] %= periods
    codes = bins @ np.array([1, 1 << 20, 1 << 40])
    distinct, counts = np.unique(codes, return_counts=True)
    fullest = counts.max()
    if fullest > min(MAX_NEIGHBORS / 4, max(MAX_DENSITY * cutoff**3, 50)):
        raise _crowded(f"{fullest} atoms lie in one cube of {cutoff:g} Å")
    if 27 * thinness * fullest > limit:
        members = np.flatnonzero(codes == distinct[counts.argmax()])
        central = members[np.linalg.norm(positions[members] @ to_bins % 1 - 0.5, axis=1).argmin()]
        if _count_within(positions - positions[central], periodic_vectors, cutoff) > limit + 1:
            raise _crowded(f"an atom has more than {limit} neighbours within {cutoff:g} Å")


@functools.lru_cache(maxsize=4)
def _grid(periodic_bytes: bytes, cutoff: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Bins at most `cutoff` high, with the periodic axes first.

    Returns the matrix [3, 3] from Å to bins, their number along each periodic axis, and how many of them
    stand for one of full height.
    """
    vectors = np.frombuffer(periodic_bytes).reshape(-1, 3)
    heights = _images(vectors, cutoff)[0]
    periods = np.ceil(heights / cutoff).astype(np.int64)
    open_axes = np.linalg.svd(vectors)[2][len(vectors) :]
    to_bins = np.hstack([np.linalg.pinv(vectors) * periods, open_axes.T / cutoff])
    return to_bins, periods, float(np.prod(cutoff * periods / heights))


def _count_within(positions: np.ndarray, periodic_vectors: np.ndarray, cutoff: float) -> int:
    """The atoms and images within `cutoff` of the origin; estimated from some if there are very many."""
    inverse = np.linalg.pinv(periodic_vectors)
    fractions, reach = positions @ inverse, cutoff * np.linalg.norm(inverse, axis=0)
    is_near = np.linalg.norm(positions - fractions @ periodic_vectors, axis=1) < cutoff
    is_near &= (np.abs(fractions - fractions.round()) < reach).all(axis=1)
    near = (positions - fractions.round() @ periodic_vectors)[is_near]
    steps = [range(-each, each + 1) for each in np.ceil(reach - 0.5).astype(int)]
    shifts = np.array([*itertools.product(*steps)]) @ periodic_vectors
    stride = 1 + len(near) * len(shifts) // 1_000_000
    return stride * int(np.count_nonzero(np.linalg.norm(near[::stride, None] + shifts, axis=2) < cutoff))


def _crowded(finding: str) -> InputError:
    return InputError(
        f"{finding}, but the limits are {MAX_DENSITY:g} atoms per Å³ and {MAX_NEIGHBORS} neighbours per "
        "atom. Check the length unit, and that the cell is not too small"
    )
