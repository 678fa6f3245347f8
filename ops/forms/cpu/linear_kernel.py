"""The LLVM IR of a block-wise linear map and of its gradients."""

import enum
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ops.kernels.compiler import Target
from ops.kernels.matrices import MatrixWriter
from ops.kernels.writer import Integer, Writer

_ROWS_PER_PASS = 24  # keeps a pass over all tiles within the second-level cache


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
    writer = MatrixWriter(dtype, target)
    rows = writer.argument()
    first, second, out = (_operand(writer) for _ in range(3))
    if result == Role.Y:
        _write_map(writer, shape, rows, first, second, out, overwrite)
    elif result == Role.X:
        backward = LinearShape(shape.blocks, shape.outputs, shape.inputs, shape.scale)
        _write_map(writer, backward, rows, first, second, out, overwrite)
    else:
        _write_weight_gradient(writer, shape, rows, second, first, out)
    return writer.source()


def transpose_source(height: int, width: int, dtype: torch.dtype, target: Target) -> str:
    """The kernel that transposes matrices [height, width]."""
    writer = MatrixWriter(dtype, target)
    count, matrices, results = writer.argument(), _operand(writer), _operand(writer)
    with writer.loop(0, writer.integer("mul", count, height * width), height * width) as start:
        writer.transpose(writer.shift(results, start), writer.shift(matrices, start), height, width)
    return writer.source()


def _operand(writer: Writer) -> str:
    """Its address. No index is involved, so its rows need no check."""
    address, _, _ = writer.argument("ptr"), writer.argument(), writer.argument()
    return address


def _write_map(
    writer: MatrixWriter, shape: LinearShape, rows: str, x: str, weight: str, out: str, overwrite: bool
) -> None:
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
                    corner = writer.at(out, line, outputs, column)
                    writer.flush(sums, widths, corner, segments * outputs, shape.scale, kept=not overwrite)

    writer.row_tiles(rows, writer.tile_height(outputs), row_tile)


def _write_weight_gradient(
    writer: MatrixWriter, shape: LinearShape, rows: str, x: str, y: str, out: str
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
            writer.flush(sums, widths, corner, outputs, shape.scale, kept=1)

    with writer.loop(0, rows, _ROWS_PER_PASS) as start:
        for block, bounds in enumerate(shape.block_bounds()):
            tile = functools.partial(channel_tile, start, block, *bounds)
            writer.row_tiles(inputs, writer.tile_height(outputs), tile)
