"""The LLVM IR of gathers and scatters over rows. Each kernel returns 1 on meeting an index out of bounds."""

from collections.abc import Callable

import torch

from ops.kernels.compiler import Target
from ops.kernels.writer import Integer, Lanes, Writer

GATHER = "gather"
WIDEST_UNROLLED = 128  # bytes; up to here a kernel is made for the row's exact width

_WORD = Lanes(torch.int64)
_CACHE_LINE = 64
_ITEMS_PER_TURN = 4  # of the loop over rows narrower than a cache line
_ITEMS_PER_BLOCK = 1024  # among which a wide scatter looks for its own at a time
_ROWS_AHEAD = 16  # how far ahead a row is requested from memory
_MOST_BYTES_AHEAD = 1024  # of each such row; the processor's own prefetcher follows on


def row_source(
    operation: str, dtype: torch.dtype, width: int | None, index_dtype: torch.dtype, target: Target
) -> str:
    """`operation` is GATHER or a reduction, and `width` the numbers in a row, or None for any wide row.

    The arguments: the item count, the index, the items, the table, its row count, the width, and the first
    and the end of a range of its rows. A wide scatter touches only that range; the others ignore it.
    """
    writer = _RowWriter(operation, Lanes.widest(dtype, target), width, index_dtype)
    if width is None and operation != GATHER:
        writer.own_items()
    else:
        writer.all_items()
    return writer.source()


def flatten_source(depth: int, index_dtype: torch.dtype) -> str:
    """Coordinates to row numbers. The arguments: the count, the coordinates, the result and each size."""
    writer = Writer()
    count, index, result = writer.argument(), writer.argument("ptr"), writer.argument("ptr")
    sizes = [writer.argument() for _ in range(depth)]
    with writer.loop(0, count) as item:
        row: Integer = 0
        for axis, size in enumerate(sizes):
            value = _load_index(
                writer, index, index_dtype, writer.integer("add", writer.integer("mul", item, depth), axis)
            )
            row = writer.integer("add", writer.integer("mul", row, size), _wrapped(writer, value, size))
        writer.store(_WORD, row, writer.offset("i64", result, item))
    return writer.source()


def _load_index(writer: Writer, index: str, dtype: torch.dtype, place: str) -> str:
    lanes = Lanes(dtype)
    value = writer.load(lanes, writer.offset(lanes.element, index, place))
    return value if dtype == torch.int64 else writer.value(f"sext {lanes} {value} to i64")


def _wrapped(writer: Writer, value: str, size: str) -> str:
    """Compared without sign, an index that needs no wrapping passes in one test."""
    row = writer.variable("i64")
    writer.store(_WORD, value, row)
    with writer.rarely(writer.integer("icmp uge", value, size)):
        shifted = writer.integer("add", value, size)
        writer.return_if(writer.integer("icmp uge", shifted, size), 1)
        writer.store(_WORD, shifted, row)
    return writer.load(_WORD, row)


class _RowWriter(Writer):
    def __init__(self, operation: str, widest: Lanes, width: int | None, index_dtype: torch.dtype) -> None:
        super().__init__()
        self.operation, self.widest, self.index_dtype = operation, widest, index_dtype
        self.count = self.argument()
        self.index, self.items, self.table = (self.argument("ptr") for _ in range(3))
        self.size, any_width, self.first_row, self.end_row = (self.argument() for _ in range(4))
        self.width: Integer = any_width if width is None else width

    def all_items(self) -> None:
        if isinstance(self.width, int) and self.width * self.widest.dtype.itemsize < _CACHE_LINE:
            self._narrow_items()
            return
        with self.loop(0, self.count) as item:
            # A prefetch cannot fault, so this index needs no check yet.
            self._prefetch(
                self.table, _load_index(self, self.index, self.index_dtype, self._ahead(item, self.count))
            )
            self._move(item, self._row(item))

    def _narrow_items(self) -> None:
        """Several items a turn. A reduction takes them far apart, or sorted ones would wait on one row."""
        turns = self.integer("sdiv", self.count, _ITEMS_PER_TURN)
        in_order = self.operation in (GATHER, "assign")
        with self.loop(0, turns) as turn:
            first, gap = (self.integer("mul", turn, _ITEMS_PER_TURN), 1) if in_order else (turn, turns)
            for number in range(_ITEMS_PER_TURN):
                item = self.integer("add", first, self.integer("mul", gap, number))
                self._move(item, self._row(item))
        with self.loop(self.integer("mul", turns, _ITEMS_PER_TURN), self.count) as item:
            self._move(item, self._row(item))

    def own_items(self) -> None:
        """List the items of a block that go to our rows, without a branch to mispredict; then move those."""
        items, rows = (self.variable(f"[{_ITEMS_PER_BLOCK} x i64]") for _ in range(2))
        found = self.variable("i64")

        def entry(entries: str, place: str) -> str:
            return self.load(_WORD, self.offset("i64", entries, place))

        with self.loop(0, self.count, _ITEMS_PER_BLOCK) as start:
            self.store(_WORD, 0, found)
            with self.loop(
                start, self.minimum(self.integer("add", start, _ITEMS_PER_BLOCK), self.count)
            ) as item:
                row, place = self._row(item), self.load(_WORD, found)
                self.store(_WORD, item, self.offset("i64", items, place))
                self.store(_WORD, row, self.offset("i64", rows, place))
                offset, span = (self.integer("sub", each, self.first_row) for each in (row, self.end_row))
                is_ours = self.value(f"zext i1 {self.integer('icmp ult', offset, span)} to i64")
                self.store(_WORD, self.integer("add", place, is_ours), found)
            total = self.load(_WORD, found)
            with self.loop(0, total) as place:
                coming = self._ahead(place, total)
                self._prefetch(self.table, entry(rows, coming))
                self._prefetch(self.items, entry(items, coming))
                self._move(entry(items, place), entry(rows, place))

    def _row(self, item: str) -> str:
        return _wrapped(self, _load_index(self, self.index, self.index_dtype, item), self.size)

    def _ahead(self, place: str, count: str) -> str:
        return self.minimum(self.integer("add", place, _ROWS_AHEAD), self.integer("sub", count, 1))

    def _address(self, matrix: str, row: str) -> str:
        return self.offset(self.widest.element, matrix, self.integer("mul", row, self.width))

    def _prefetch(self, matrix: str, row: str) -> None:
        address, itemsize = self._address(matrix, row), self.widest.dtype.itemsize
        if isinstance(self.width, int):
            for at in range(0, self.width * itemsize, _CACHE_LINE):
                self.prefetch(self.offset("i8", address, at))
        else:
            with self.loop(
                0, self.minimum(self.integer("mul", self.width, itemsize), _MOST_BYTES_AHEAD), _CACHE_LINE
            ) as offset:
                self.prefetch(self.offset("i8", address, offset))

    def _move(self, item: str, row: str) -> None:
        starts = self._address(self.table, row), self._address(self.items, item)

        def move(lanes: Lanes, column: Integer) -> None:
            in_table, in_items = (self.offset(lanes.element, start, column) for start in starts)
            if self.operation == GATHER:
                self.store(lanes, self.load(lanes, in_table), in_items)
            elif self.operation == "assign":
                self.store(lanes, self.load(lanes, in_items), in_table)
            else:
                self.store(
                    lanes,
                    self._combine(lanes, self.load(lanes, in_table), self.load(lanes, in_items)),
                    in_table,
                )

        self._cover_row(move)

    def _cover_row(self, move: Callable[[Lanes, Integer], None]) -> None:
        dtype, widest = self.widest.dtype, self.widest.count
        if isinstance(self.width, int):
            at = 0
            while at < self.width:  # in powers of two, which load and store in one piece
                count = min(widest, 1 << (self.width - at).bit_length() - 1)
                move(Lanes(dtype, count), at)
                at += count
            return
        start: Integer = 0
        for count in (4 * widest, widest, 1):
            stop = self.integer("and", self.width, -count)
            with self.loop(start, stop, count) as column:
                move(Lanes(dtype, count), column)
            start = stop

    def _combine(self, lanes: Lanes, old: str, new: str) -> str:
        is_float = lanes.dtype.is_floating_point
        if self.operation in ("sum", "prod"):
            instruction = ("f" if is_float else "") + ("add" if self.operation == "sum" else "mul")
            return self.value(f"{instruction} {lanes} {old}, {new}")
        truth = "i1" if lanes.count == 1 else f"<{lanes.count} x i1>"
        comparison = "fcmp o" if is_float else "icmp s" if lanes.dtype.is_signed else "icmp u"
        replaces = self.value(
            f"{comparison}{'gt' if self.operation == 'amax' else 'lt'} {lanes} {new}, {old}"
        )
        if is_float:  # a NaN replaces anything, and then nothing compares beyond it
            replaces = self.value(f"or {truth} {replaces}, {self.value(f'fcmp uno {lanes} {new}, {new}')}")
        return self.value(f"select {truth} {replaces}, {lanes} {new}, {lanes} {old}")
