"""A neighbour list that is kept from one step of a simulation to the next, also while the cell changes."""

import numpy as np
import torch
from ase.cell import Cell

from forcefield.data.neighbors import MIN_DISTANCE, Neighbors, candidates, find_neighbors, neighbor_limit
from ops.kernels.compiler import Recipe, Target, loaded
from ops.kernels.writer import Lanes, Writer

_STALE, _FAULTY = -1, -2
_FURTHEST_DRIFT = 10.0  # Å, of the whole structure, after which its coordinates are checked again

_WORD, _REAL, _POINT = Lanes(torch.int64), Lanes(torch.float64), Lanes(torch.float64, 3)


class VerletList:
    """It searches within the cutoff plus a `skin`, in Å, and again once a further pair may have come near.

    A result has vectors of that `dtype`, and holds until the next call. Its arrays lie at `addresses`.
    """

    def __init__(self, cutoff: float, skin: float, dtype: torch.dtype = torch.float64) -> None:
        self._cutoff, self._skin, self._dtype = cutoff, skin, np.dtype(f"f{dtype.itemsize}")
        self._filter, self._limit = loaded(Recipe(_filtering, dtype)), neighbor_limit(cutoff)
        # The deformation and the box since the search; then the squares of the room left and of the cutoff.
        self._numbers = np.append(np.zeros(19), cutoff**2)
        self._form: tuple[int, bytes] | None = None
        self._cell_bytes = b""
        self._inverse: np.ndarray | None = None  # of the cell at the search

    def __call__(self, positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray) -> Neighbors:
        """As `find_neighbors`, for a `cell` and a `pbc` that are arrays."""
        count = _STALE
        if self._form == (len(positions), pbc.tobytes()):
            count = self._filtered(positions, cell, pbc)
        if count == _STALE:
            self._search(positions, cell, pbc)
            count = self._filtered(positions, cell, pbc)
        if count < 0:
            find_neighbors(positions, cell, pbc, self._cutoff)  # which names the fault
            raise AssertionError("the two searches disagree")
        return Neighbors(self._receivers[:count], self._senders[:count], self._vectors[:count])

    def _search(self, positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray) -> None:
        self._form, self._cell_bytes = None, b""
        for name in ("_receivers", "_senders", "_vectors", "_pairs"):  # to free them meanwhile
            vars(self).pop(name, None)
        self._box, self._starts, self._pairs = candidates(positions, cell, pbc, self._cutoff, self._skin)
        self._cell, self._inverse = np.array(cell, np.float64), None
        self._origins, self._positions = np.array([positions, positions], np.float64)
        room = len(self._pairs) + 1
        self._receivers, self._senders = np.empty((2, room), np.int64)
        self._vectors = np.empty((room, 3), self._dtype)
        read = self._numbers, self._positions, self._origins, self._starts, self._pairs
        self.addresses = [each.ctypes.data for each in (self._receivers, self._senders, self._vectors)]
        self._arguments = [len(positions), self._limit, *(each.ctypes.data for each in read), *self.addresses]
        self._form = len(positions), pbc.tobytes()

    def _filtered(self, positions: np.ndarray, cell: np.ndarray, pbc: np.ndarray) -> int:
        if (stored := cell.tobytes()) != self._cell_bytes:
            strain = np.where(pbc[:, None], cell - self._cell, 0)
            if strain.any():
                if self._inverse is None:
                    self._inverse = np.linalg.inv(Cell(self._cell * pbc[:, None]).complete())
                strain = self._inverse @ strain
            # A pair that is not listed has shrunk by at most the strain's norm, and its two atoms' own moves.
            room = (self._skin - np.sqrt(np.vdot(strain, strain)) * (self._cutoff + self._skin)) / 2
            if not room >= 0:
                return _STALE
            deformation = np.eye(3) + strain
            self._numbers[:19] = np.concatenate([deformation, self._box @ deformation, room**2], axis=None)
            self._cell_bytes = stored
        self._positions[:] = positions
        return self._filter(*self._arguments)


def _filtering(dtype: torch.dtype, target: Target) -> str:
    """Writes the candidates that lie within the cutoff. Returns their count, or else why it cannot."""
    writer, stored = Writer(), Lanes(dtype, 3)
    atoms, limit = writer.argument(), writer.argument()
    numbers, positions, origins, starts, pairs, receivers, senders, vectors = (
        writer.argument("ptr") for _ in range(8)
    )

    def point(array: str, row: str | int) -> str:
        return writer.load(_POINT, writer.offset("[3 x double]", array, row))

    def times(row: str, first: int) -> str:
        """`row` @ the matrix that begins at that row of `numbers`."""
        factors = (
            writer.broadcast(_POINT, writer.value(f"extractelement {_POINT} {row}, i32 {at}"))
            for at in range(3)
        )
        x, y, z = (
            writer.multiply(_POINT, each, matrices[at]) for at, each in enumerate(factors, start=first)
        )
        return writer.add(_POINT, writer.add(_POINT, x, y), z)

    def minus(left: str, right: str) -> str:
        return writer.value(f"fsub {_POINT} {left}, {right}")

    def square(vector: str) -> str:
        return writer.sum_lanes(_POINT, writer.multiply(_POINT, vector, vector))

    def compared(comparison: str, left: str, right: str) -> str:
        return writer.value(f"fcmp {comparison} double {left}, {right}")

    def move(atom: str) -> str:
        return minus(point(positions, atom), times(point(origins, atom), 0))

    matrices = [point(numbers, row) for row in range(6)]
    room, cutoff = (writer.load(_REAL, writer.offset("double", numbers, at)) for at in (18, 19))
    total, count = writer.variable(_POINT), writer.variable(_WORD)
    writer.store(_POINT, _POINT.constant(0), total)
    with writer.loop(0, atoms) as atom:
        writer.accumulate(_POINT, move(atom), total)
    divisor = writer.broadcast(_POINT, writer.value(f"sitofp i64 {atoms} to double"))
    drift = writer.value(
        f"fdiv {_POINT} {writer.load(_POINT, total)}, {divisor}"
    )  # which changes no distance
    writer.return_if(compared("ugt", square(drift), _REAL.constant(_FURTHEST_DRIFT**2)), _STALE)
    writer.store(_WORD, 0, count)
    with writer.loop(0, atoms) as atom:
        writer.return_if(compared("ugt", square(minus(move(atom), drift)), room), _STALE)
        first, stop = (
            writer.load(_WORD, writer.offset("i64", starts, writer.integer("add", atom, by))) for by in (0, 1)
        )
        own, before = point(positions, atom), writer.load(_WORD, count)
        with writer.loop(first, stop) as pair:
            entry, edge = writer.offset("[4 x i32]", pairs, pair), writer.load(_WORD, count)
            sender = writer.value(
                f"sext i32 {writer.load(Lanes(torch.int32), writer.offset('i32', entry, 3))} to i64"
            )
            shift = writer.value(f"sitofp <3 x i32> {writer.load(Lanes(torch.int32, 3), entry)} to {_POINT}")
            vector = writer.add(_POINT, minus(point(positions, sender), own), times(shift, 3))
            length = square(vector)
            writer.return_if(compared("olt", length, _REAL.constant(MIN_DISTANCE**2)), _FAULTY)
            # Written in any case, as a branch would often be mispredicted.
            writer.store(_WORD, atom, writer.offset("i64", receivers, edge))
            writer.store(_WORD, sender, writer.offset("i64", senders, edge))
            rounded = vector if stored == _POINT else writer.value(f"fptrunc {_POINT} {vector} to {stored}")
            writer.store(stored, rounded, writer.offset(f"[3 x {stored.element}]", vectors, edge))
            is_near = writer.value(f"zext i1 {compared('olt', length, cutoff)} to i64")
            writer.store(_WORD, writer.integer("add", edge, is_near), count)
        found = writer.integer("sub", writer.load(_WORD, count), before)
        writer.return_if(writer.integer("icmp sgt", found, limit), _FAULTY)
    return writer.source(result=writer.load(_WORD, count))
