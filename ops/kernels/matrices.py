"""Writing products of small matrices of known width, in tiles that fit the vector registers."""

import math
from collections.abc import Callable, Iterator

import torch

from ops.kernels.compiler import Target
from ops.kernels.shuffles import transposed
from ops.kernels.writer import Integer, Lanes, Writer

_LOW_TILE = 4  # rows


class MatrixWriter(Writer):
    """A tile is a grid of sums: a few rows by a few vectors of columns. Matrices are stored by rows."""

    def __init__(self, dtype: torch.dtype, target: Target) -> None:
        super().__init__()
        self.widest, self.scalar = Lanes.widest(dtype, target), Lanes(dtype)
        self.registers = target.vector_registers

    def product(
        self,
        out: str,
        left: str,
        right: str,
        shape: tuple[int, int, int],
        is_transposed: bool = False,
        kept: float = 0,
    ) -> None:
        """out = kept · out + left @ right. `shape` is its rows, the inner length and its columns.

        If `left` `is_transposed`, it is stored as [inner, rows].
        """
        rows, inner, columns = shape

        def row_tile(row: Integer, height: int) -> None:
            for column, widths in self.column_tiles(columns):
                sums = self.zeros(height, widths)
                with self.loop(0, inner) as at:
                    first = self.at(left, at, rows, row) if is_transposed else self.at(left, row, inner, at)
                    stride = 1 if is_transposed else inner
                    self.add_outer_product(sums, widths, first, stride, self.at(right, at, columns, column))
                self.flush(sums, widths, self.at(out, row, columns, column), columns, 1, kept)

        self.row_tiles(rows, self.tile_height(columns), row_tile)

    def transpose(self, out: str, matrix: str, height: int, width: int) -> None:
        """Of a `matrix` [height, width], in squares that are turned in registers."""
        lanes = Lanes(self.scalar.dtype, side := math.gcd(height, width, 4))
        with self.loop(0, width, side) as column, self.loop(0, height, side) as row:
            source, target = self.at(matrix, row, width, column), self.at(out, column, height, row)
            lines = [self.load(lanes, self.shift(source, down * width)) for down in range(side)]
            for down, line in enumerate(transposed(self, lanes, lines)):
                self.store(lanes, line, self.shift(target, down * height))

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
            if isinstance(rows, int) and isinstance(start, int):
                stop: Integer = rows - (rows - start) % step
            else:
                stop = self.integer("sub", rows, self.integer("srem", self.integer("sub", rows, start), step))
            if stop != start:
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

    def flush(
        self,
        sums: list[list[str]],
        widths: list[Lanes],
        corner: str,
        row_size: int,
        scale: float,
        kept: float,
    ) -> None:
        """Write `scale` times the sums, plus `kept` times what was there."""
        for number, row in enumerate(sums):
            for at, (lanes, address) in enumerate(zip(widths, row, strict=True)):
                value = self.multiply(lanes, self.load(lanes, address), lanes.constant(scale))
                place = self.shift(corner, number * row_size + at * self.widest.count)
                if kept:
                    old = self.multiply(lanes, self.load(lanes, place), lanes.constant(kept))
                    value = self.add(lanes, old, value)
                self.store(lanes, value, place)
