"""The LLVM IR of a block-wise linear map and of its weight gradient.

Both are small matrix products of known width, computed in tiles that fit the vector registers. The
arguments are the row count and the addresses of the two factors and of the result.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import torch

from ops.kernels.compiler import Target
from ops.kernels.writer import Integer, Lanes, Writer

_ROWS_PER_PASS = 24  # keeps a pass over all tiles within the second-level cache


def map_source(
    sizes: Sequence[int], inputs: int, outputs: int, scale: float, dtype: torch.dtype, target: Target
) -> str:
    """result[row, segment] = scale · x[row, segment] @ weight[block of segment]."""
    writer = _TileWriter(dtype, target, scale)
    rows, x, weight, result = writer.argument(), *(writer.argument("ptr") for _ in range(3))
    segments = sum(sizes)

    def row_tile(row: Integer, height: int) -> None:
        for block, (first, last) in enumerate(_bounds(sizes)):
            with writer.loop(first, last) as segment:
                line = writer.integer("add", writer.integer("mul", row, segments), segment)
                for column, widths in writer.column_tiles(outputs):
                    sums = writer.zeros(height, widths)
                    with writer.loop(0, inputs) as channel:
                        left = writer.at(x, line, inputs, channel)
                        right = writer.at(weight, writer.integer("add", channel, block * inputs), outputs, column)
                        writer.add_outer_product(sums, widths, left, segments * inputs, right)
                    corner = writer.at(result, line, outputs, column)
                    writer.flush(sums, widths, corner, segments * outputs, writer.store)

    writer.row_tiles(rows, writer.tile_height(outputs), row_tile)
    return writer.source()


def weight_gradient_source(
    sizes: Sequence[int], inputs: int, outputs: int, scale: float, dtype: torch.dtype, target: Target
) -> str:
    """result[block] += scale · Σ x[row, segment]ᵀ y[row, segment] over the rows and the block's segments."""
    writer = _TileWriter(dtype, target, scale)
    rows, x, y, result = writer.argument(), *(writer.argument("ptr") for _ in range(3))

    def channel_tile(start: str, block: int, first: int, last: int, channel: Integer, height: int) -> None:
        stop = writer.minimum(writer.integer("add", start, _ROWS_PER_PASS), rows)
        for column, widths in writer.column_tiles(outputs):
            sums = writer.zeros(height, widths)
            with writer.loop(start, stop) as row, writer.loop(first, last) as segment:
                line = writer.integer("add", writer.integer("mul", row, sum(sizes)), segment)
                left, right = writer.at(x, line, inputs, channel), writer.at(y, line, outputs, column)
                writer.add_outer_product(sums, widths, left, 1, right)
            corner = writer.at(result, writer.integer("add", channel, block * inputs), outputs, column)
            writer.flush(sums, widths, corner, outputs, writer.accumulate)

    with writer.loop(0, rows, _ROWS_PER_PASS) as start:
        for block, bounds in enumerate(_bounds(sizes)):
            tile = functools.partial(channel_tile, start, block, *bounds)
            writer.row_tiles(inputs, writer.tile_height(outputs), tile)
    return writer.source()


def _bounds(sizes: Sequence[int]) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(itertools.accumulate(sizes, initial=0))


class _TileWriter(Writer):
    """A tile is a grid of sums: a few rows by a few vectors of columns."""

    def __init__(self, dtype: torch.dtype, target: Target, scale: float) -> None:
        super().__init__()
        self.widest = Lanes.widest(dtype, target)
        self.scalar = Lanes(dtype)
        self.registers = target.vector_registers
        self.scale = scale

    def tile_vectors(self, columns: int) -> int:
        return 3 if columns % (3 * self.widest.count) == 0 else 2

    def tile_height(self, columns: int) -> int:
        """As many rows as leave registers for one row of the right factor and one broadcast."""
        vectors = self.tile_vectors(columns)
        return min(8, (self.registers - 1) // vectors - 1)

    def row_tiles(self, rows: Integer, height: int, write_tile: Callable[[Integer, int], None]) -> None:
        """Cover `rows` with tiles of `height`, then with single rows."""
        whole = self.integer("sub", rows, self.integer("srem", rows, height))
        for start, stop, step in [(0, whole, height), (whole, rows, 1)]:
            with self.loop(start, stop, step) as row:
                write_tile(row, step)

    def column_tiles(self, columns: int) -> Iterator[tuple[Integer, list[Lanes]]]:
        """Cover `columns`, yielding each tile's first column and the widths of its vectors."""
        count, vectors = self.widest.count, self.tile_vectors(columns)
        whole = columns - columns % (count * vectors)
        if whole:
            with self.loop(0, whole, count * vectors) as column:
                yield column, [self.widest] * vectors
        if whole < columns:
            yield whole, [Lanes(self.widest.dtype, min(count, columns - at)) for at in range(whole, columns, count)]

    def at(self, matrix: str, row: Integer, row_size: int, column: Integer) -> str:
        return self.shift(matrix, self.integer("add", self.integer("mul", row, row_size), column))

    def shift(self, address: str, elements: Integer) -> str:
        return self.offset(self.scalar.element, address, elements)

    def zeros(self, height: int, widths: list[Lanes]) -> list[list[str]]:
        sums = [[self.variable(lanes) for lanes in widths] for _ in range(height)]
        for row in sums:
            for lanes, address in zip(widths, row, strict=True):
                self.store(lanes, lanes.constant(0), address)
        return sums

    def add_outer_product(
        self, sums: list[list[str]], widths: list[Lanes], left: str, left_stride: int, right: str
    ) -> None:
        vectors = [self.load(lanes, self.shift(right, at * self.widest.count)) for at, lanes in enumerate(widths)]
        for number, row in enumerate(sums):
            factor = self.load(self.scalar, self.shift(left, number * left_stride))
            for lanes, vector, address in zip(widths, vectors, row, strict=True):
                self.accumulate(lanes, self.multiply(lanes, self.broadcast(lanes, factor), vector), address)

    def flush(
        self,
        sums: list[list[str]],
        widths: list[Lanes],
        corner: str,
        row_size: int,
        write: Callable[[Lanes, str, str], None],
    ) -> None:
        for number, row in enumerate(sums):
            for at, (lanes, address) in enumerate(zip(widths, row, strict=True)):
                value = self.multiply(lanes, self.load(lanes, address), lanes.constant(self.scale))
                write(lanes, value, self.shift(corner, number * row_size + at * self.widest.count))
