"""The LLVM IR of a block-wise linear map and of its gradients.

All are small matrix products of known width, computed in tiles that fit the vector registers.
"""

import enum
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ops.kernels.compiler import Target
from ops.kernels.shuffles import transposed
from ops.kernels.writer import Integer, Lanes, Writer

_ROWS_PER_PASS = 24  # keeps a pass over all tiles within the second-level cache
_LOW_TILE = 4  # rows


class Role(enum.IntEnum):
    """The three operands of Σ y · (x @ weight)."""

    Y = 0
    X = 1
    WEIGHT = 2


@dataclass(frozen=True)
class LinearShape:
    blocks: tuple[int, ...]  # how many segments share each matrix
    inputs: int
    outputs: int
    scale: float

    def block_bounds(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise(itertools.accumulate(self.blocks, initial=0))


def linear_source(
    shape: LinearShape, result: Role, overwrite: bool, dtype: torch.dtype, target: Target
) -> str:
    """The kernel that computes the operand `result` from the other two; x, from the transposed weight."""
    writer = _TileWriter(dtype, target, shape.scale, overwrite)
    rows = writer.argument()
    first, second, out = (_operand(writer) for _ in range(3))
    if result == Role.Y:
        _write_map(writer, shape, rows, first, second, out)
    elif result == Role.X:
        backward = LinearShape(shape.blocks, shape.outputs, shape.inputs, shape.scale)
        _write_map(writer, backward, rows, first, second, out)
    else:
        _write_weight_gradient(writer, shape, rows, second, first, out)
    return writer.source()


def transpose_source(height: int, width: int, dtype: torch.dtype, target: Target) -> str:
    """The kernel that transposes matrices [height, width], in squares that are turned in registers."""
    writer, side = Writer(), math.gcd(height, width, 4)
    count, matrices, results = writer.argument(), _operand(writer), _operand(writer)
    lanes = Lanes(dtype, side)

    def at(matrices: str, start: str, row: str, row_size: int, column: str, down: int) -> str:
        line = writer.integer("mul", writer.integer("add", row, down), row_size)
        place = writer.integer("add", start, writer.integer("add", line, column))
        return writer.offset(lanes.element, matrices, place)

    with (
        writer.loop(0, writer.integer("mul", count, height * width), height * width) as start,
        writer.loop(0, width, side) as column,
        writer.loop(0, height, side) as row,
    ):
        lines = [writer.load(lanes, at(matrices, start, row, width, column, down)) for down in range(side)]
        for down, line in enumerate(transposed(writer, lanes, lines)):
            writer.store(lanes, line, at(results, start, column, height, row, down))
    return writer.source()


def _operand(writer: Writer) -> str:
    """Its address. No index is involved, so its rows need no check."""
    address, _, _ = writer.argument("ptr"), writer.argument(), writer.argument()
    return address


def _write_map(writer: "_TileWriter", shape: LinearShape, rows: str, x: str, weight: str, out: str) -> None:
    """out[row, segment] = x[row, segment] @ weight[block of segment]."""
    segments, inputs, outputs = sum(shape.blocks), shape.inputs, shape.outputs

    def row_tile(row: Integer, height: int) -> None:
        for block, (first, last) in enumerate(shape.block_bounds()):
            with writer.loop(first, last) as segment:
                line = writer.integer("add", writer.integer("mul", row, segments), segment)
                for column, widths in writer.column_tiles(outputs):
                    sums = writer.zeros(height, widths)
                    with writer.loop(0, inputs) as channel:
                        left = writer.at(x, line, inputs, channel)
                        right = writer.at(
                            weight, writer.integer("add", channel, block * inputs), outputs, column
                        )
                        writer.add_outer_product(sums, widths, left, segments * inputs, right)
                    writer.flush(sums, widths, writer.at(out, line, outputs, column), segments * outputs)

    writer.row_tiles(rows, writer.tile_height(outputs), row_tile)


def _write_weight_gradient(
    writer: "_TileWriter", shape: LinearShape, rows: str, x: str, y: str, out: str
) -> None:
    """out[block] += Σ x[row, segment]ᵀ y[row, segment] over the rows and the block's segments."""
    segments, inputs, outputs = sum(shape.blocks), shape.inputs, shape.outputs

    def channel_tile(start: str, block: int, first: int, last: int, channel: Integer, height: int) -> None:
        stop = writer.minimum(writer.integer("add", start, _ROWS_PER_PASS), rows)
        for column, widths in writer.column_tiles(outputs):
            sums = writer.zeros(height, widths)
            with writer.loop(start, stop) as row, writer.loop(first, last) as segment:
                line = writer.integer("add", writer.integer("mul", row, segments), segment)
                left, right = writer.at(x, line, inputs, channel), writer.at(y, line, outputs, column)
                writer.add_outer_product(sums, widths, left, 1, right)
            corner = writer.at(out, writer.integer("add", channel, block * inputs), outputs, column)
            writer.flush(sums, widths, corner, outputs)

    with writer.loop(0, rows, _ROWS_PER_PASS) as start:
        for block, bounds in enumerate(shape.block_bounds()):
            tile = functools.partial(channel_tile, start, block, *bounds)
            writer.row_tiles(inputs, writer.tile_height(outputs), tile)


class _TileWriter(Writer):
    """A tile is a grid of sums: a few rows by a few vectors of columns."""

    def __init__(self, dtype: torch.dtype, target: Target, scale: float, overwrite: bool) -> None:
        super().__init__()
        self.widest = Lanes.widest(dtype, target)
        self.scalar = Lanes(dtype)
        self.registers = target.vector_registers
        self.scale = scale
        self.write = self.store if overwrite else self.accumulate

    def tile_vectors(self, columns: int) -> int:
        return 3 if columns % (3 * self.widest.count) == 0 else 2

    def tile_height(self, columns: int) -> int:
        """As many rows as leave registers for one row of the right factor and one broadcast."""
        vectors = self.tile_vectors(columns)
        return min(8, (self.registers - 1) // vectors - 1)

    def row_tiles(self, rows: Integer, height: int, write_tile: Callable[[Integer, int], None]) -> None:
        """Cover `rows` with tiles of `height`, then with lower ones. A single row waits for its own sums."""
        start: Integer = 0
        for step in dict.fromkeys((height, min(height, _LOW_TILE), 1)):
            stop = self.integer("sub", rows, self.integer("srem", self.integer("sub", rows, start), step))
            with self.loop(start, stop, step) as row:
                write_tile(row, step)
            start = stop

    def column_tiles(self, columns: int) -> Iterator[tuple[Integer, list[Lanes]]]:
        """Cover `columns`, yielding each tile's first column and the widths of its vectors."""
        count, vectors = self.widest.count, self.tile_vectors(columns)
        whole = columns - columns % (count * vectors)
        if whole:
            with self.loop(0, whole, count * vectors) as column:
                yield column, [self.widest] * vectors
        if whole < columns:
            yield (
                whole,
                [Lanes(self.widest.dtype, min(count, columns - at)) for at in range(whole, columns, count)],
            )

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
        vectors = [
            self.load(lanes, self.shift(right, at * self.widest.count)) for at, lanes in enumerate(widths)
        ]
        for number, row in enumerate(sums):
            factor = self.load(self.scalar, self.shift(left, number * left_stride))
            for lanes, vector, address in zip(widths, vectors, row, strict=True):
                self.accumulate(lanes, self.multiply(lanes, self.broadcast(lanes, factor), vector), address)

    def flush(self, sums: list[list[str]], widths: list[Lanes], corner: str, row_size: int) -> None:
        for number, row in enumerate(sums):
            for at, (lanes, address) in enumerate(zip(widths, row, strict=True)):
                value = self.multiply(lanes, self.load(lanes, address), lanes.constant(self.scale))
                self.write(lanes, value, self.shift(corner, number * row_size + at * self.widest.count))
