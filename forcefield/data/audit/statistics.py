"""What the audit keeps of each frame as a set streams past: about 100 bytes."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from forcefield.data.audit.placeholders import zeros_of
from forcefield.data.contacts import ELEMENTS, Closest, Contacts
from forcefield.data.evidence.sample import labelled_forces
from forcefield.data.fitting import outside_row_space
from forcefield.data.frame import ISOLATING_WIDTH, Frame
from forcefield.data.reading import Entry
from forcefield.errors import FrameError

REACH = 5.0  # Å
SAME_POSITION = 1e-3  # Å

_FRAMES_PER_DIRECTION = 8
_MOST_STATES = 64
_ROW = np.dtype(
    [
        ("atoms", "i4"),
        ("charge", "f4"),
        ("spin_excess", "i2"),
        ("energy", "f8"),  # eV; NaN if absent, like the other labels
        ("largest_force", "f4"),  # eV/Å
        ("pulled_atom", "i4"),
        ("still_atom", "i4"),  # the first whose force is zero for no reason, or -1
        ("typical_force", "f4"),  # eV/Å, the root mean square over the atoms
        ("net_force", "f2"),  # eV/Å, over the root of the atom count; NaN unless all forces are labels
        ("torque", "f2"),  # the same, and over the radius of gyration
        ("largest_stress", "f4"),  # eV/Å³
        ("volume", "f4"),  # Å³ per atom; NaN unless periodic
        ("ratio", "f4"),  # of the most squeezed pair, as in `Closest`
        ("distance", "f2"),
        ("pair", "i4", 2),
        ("fingerprint", "u8"),  # of the elements, the geometry, the charge and the spin
        ("formula", "u4"),  # a hash
        *(
            (f"is_{name}", "?")
            for name in ("periodic", "isolated", "boxed", "broken", "apart", "chance", "test", "pure")
        ),
        ("has_weight", "?"),
        ("has_forces", "?"),
    ]
)


class FileStatistics:
    def __init__(self) -> None:
        self.contacts = Contacts(REACH)
        self.faults: dict[str, dict[int, FrameError]] = {"not_finite": {}, "geometry": {}}  # by frame
        self._rows = bytearray()  # it grows in place, where joining arrays would need their memory twice
        self._amounts = [sparse.csr_array((0, ELEMENTS))]

    @property
    def rows(self) -> np.ndarray:
        """[frames] of `_ROW`."""
        return np.frombuffer(self._rows, _ROW)

    @property
    def amounts(self) -> sparse.csr_array:
        """[frames, ELEMENTS]: how many atoms of each element."""
        if len(self._amounts) > 1:
            self._amounts = [sparse.vstack(self._amounts, format="csr")]
        return self._amounts[0]

    def add(self, entries: Sequence[Entry]) -> None:
        first, rows = len(self._rows) // _ROW.itemsize, np.zeros(len(entries), _ROW)
        rows["energy"] = rows["largest_force"] = rows["largest_stress"] = np.nan
        frames = [each for each in entries if isinstance(each, Frame)]
        places = np.flatnonzero([isinstance(each, Frame) for each in entries])
        faults = [("not_finite", at, each) for at, each in enumerate(entries) if isinstance(each, FrameError)]
        if frames:
            closest = self.contacts.add(frames)
            faults += [("geometry", int(places[at]), fault) for at, fault in closest.faults.items()]
            with np.errstate(over="ignore", invalid="ignore"):  # from absurd values, which are findings
                rows[places] = _rows_of(frames, closest)
        for kind, at, fault in faults:
            self.faults[kind][first + at] = fault
            rows["is_broken"][at] = True
        self._rows += rows.tobytes()
        owners = np.arange(len(rows), dtype=np.int32).repeat(rows["atoms"])
        elements = np.concatenate([each.numbers for each in frames] or [owners]).astype(np.int32)
        self._amounts += [sparse.csr_array((np.ones(len(owners)), (owners, elements)), (len(rows), ELEMENTS))]

    def extend(self, other: "FileStatistics") -> None:
        first = len(self.rows)
        self._rows += other._rows
        self._amounts += other._amounts
        self.contacts.extend(other.contacts)
        for kind, faults in other.faults.items():
            self.faults[kind] |= {first + at: fault for at, fault in faults.items()}

    def by_state(self, marks: np.ndarray) -> Iterator[np.ndarray]:
        """The `marks` [frames] of each charge and spin, from the commonest. Each has its own energies."""
        codes = self.rows["charge"] + np.complex64(1j) * self.rows["spin_excess"]
        found, counts = np.unique(codes[marks], return_counts=True)
        for code in found[np.argsort(-counts, kind="stable")][:_MOST_STATES]:
            yield marks & (codes == code)


def _rows_of(frames: Sequence[Frame], closest: Closest) -> np.ndarray:
    rows = np.zeros(len(frames), _ROW)
    sizes = rows["atoms"] = np.array([len(each.numbers) for each in frames])
    rows["ratio"], rows["distance"], rows["pair"] = closest.ratios, closest.distances, closest.atoms
    rows["charge"] = [each.charge for each in frames]
    rows["has_weight"] = [each.weight > 0 for each in frames]
    rows["spin_excess"] = [min(each.spin_excess, 10_000) for each in frames]
    rows["energy"] = [np.nan if each.energy is None else each.energy for each in frames]
    rows["is_test"] = [str(each.info.get("set")).lower() == "test" for each in frames]
    rows["has_forces"] = [each.forces is not None for each in frames]
    rows["largest_stress"] = [np.nan if each.stress is None else np.abs(each.stress).max() for each in frames]
    pbc, cells = np.array([each.pbc for each in frames]), np.array([each.cell for each in frames])
    rows["is_periodic"] = pbc.any(axis=1)
    rows["volume"] = np.where(rows["is_periodic"], np.abs(np.linalg.det(cells)) / sizes, np.nan)
    for at in np.flatnonzero(sizes == 1).tolist():
        rows["is_isolated"][at] = frames[at].is_isolated_atom
        rows["is_boxed"][at] = not rows["is_isolated"][at] and frames[at].narrowest_width >= ISOLATING_WIDTH

    starts, positions = sizes.cumsum() - sizes, np.concatenate([each.positions for each in frames])
    forces = np.concatenate([*map(labelled_forces, frames)])
    _describe_forces(rows, starts, positions, forces)
    is_still, rows["still_atom"] = (forces == 0).all(axis=1), -1
    has_zeros = np.logical_or.reduceat(is_still, starts) | (rows["largest_stress"] == 0)
    for at in np.flatnonzero(has_zeros).tolist():
        own = forces[starts[at] : starts[at] + sizes[at]]
        rows["still_atom"][at], rows["is_chance"][at], rows["is_apart"][at] = zeros_of(frames[at], own)
    # A sum over the atoms does not depend on their order.
    numbers = np.concatenate([each.numbers for each in frames])
    rows["is_pure"] = np.minimum.reduceat(numbers, starts) == np.maximum.reduceat(numbers, starts)
    rows["formula"] = np.add.reduceat(_hashed(np.column_stack([numbers, numbers])), starts)
    atoms = _hashed(np.column_stack([numbers, positions]))
    lattices = (cells * pbc[:, :, None]).reshape(-1, 9)
    whole = _hashed(np.column_stack([lattices, rows["charge"], rows["spin_excess"]]))
    rows["fingerprint"] = np.add.reduceat(atoms, starts) + whole
    return rows


def _describe_forces(rows: np.ndarray, starts: np.ndarray, positions: np.ndarray, forces: np.ndarray) -> None:
    sizes = rows["atoms"]

    def total(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts)

    squares = np.einsum("ax,ax->a", forces, forces)
    largest = np.fmax.reduceat(squares, starts)
    mean = total(np.nan_to_num(squares)) / total((~np.isnan(squares)).astype(int))
    rows["largest_force"], rows["typical_force"] = np.sqrt(largest), np.sqrt(mean)
    within = np.arange(len(forces)) - starts.repeat(sizes)
    rows["pulled_atom"] = np.maximum.reduceat(within * (squares == largest.repeat(sizes)), starts)
    rows["net_force"] = np.linalg.norm(total(forces), axis=1) / np.sqrt(sizes)
    arms = positions - (total(positions) / sizes[:, None]).repeat(sizes, axis=0)
    extents = np.sqrt(total(np.einsum("ax,ax->a", arms, arms))).clip(min=SAME_POSITION)
    rows["torque"] = np.linalg.norm(total(np.cross(arms, forces)), axis=1) / extents * ~rows["is_periodic"]


def _hashed(values: np.ndarray) -> np.ndarray:
    """[rows] uint64 from [rows, columns], rounded."""
    # With borders at ….4444, rounding to some decimals rarely carries a number across one.
    whole = np.floor(values / SAME_POSITION + 5 / 9).astype(np.int64).view(np.uint64)
    hashes = np.zeros(len(values), np.uint64)
    for column in whole.T:
        hashes = (hashes + column) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def spanning_frames(amounts: sparse.csr_array, allowed: np.ndarray) -> np.ndarray:
    """A few of the frames that the mask `allowed` marks, whose compositions span those of them all."""
    rng, chosen = np.random.default_rng(0), np.empty(0, np.int64)
    for _ in range(ELEMENTS):
        # A random direction that the chosen frames are blind to shows every frame that is new.
        direction = outside_row_space(rng.normal(size=ELEMENTS), amounts[chosen].toarray())
        overlaps = amounts @ direction
        new = np.flatnonzero(allowed & (np.abs(overlaps, out=overlaps) > 1e-5))
        if not len(new):
            break
        chosen = np.union1d(chosen, rng.choice(new, min(len(new), _FRAMES_PER_DIRECTION), replace=False))
    return chosen
