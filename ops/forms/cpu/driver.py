"""The native runtime: kernels that cut a call into tiles, lay out its memory and replay its schedule.

They read the tables of `tables.py`, and share these arrays of int64:

- `bounds` [tiles + 1, sizes], rising from zero to each size.
- `reach` [sizes], the rows that an index may point to. Those beyond a size are ghosts, which another
  process computes.
- `slots`, the addresses of buffers and kernels; and `strides`, the bytes from one partition's part of a
  buffer to the next's.
"""

import enum
from collections.abc import Iterator

import torch

from ops.kernels.compiler import Target
from ops.kernels.writer import Integer, Lanes, Writer

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
LONGEST_CALL = 512  # words
MOST_SIZES = 32

_WORD = Lanes(torch.int64)


class Storage(enum.IntEnum):
    """The rows that a buffer has room for."""

    OWN = 0
    WITH_GHOSTS = 1
    COPY = 2  # with ghosts, for each partition
    TILE = 3  # the largest, for each partition


class _WordWriter(Writer):
    def get(self, array: str, at: Integer = 0) -> str:
        return self.load(_WORD, self.offset("i64", array, at))

    def put(self, array: str, at: Integer, value: Integer) -> None:
        self.store(_WORD, value, self.offset("i64", array, at))

    def row(self, array: str, number: Integer, length: Integer) -> str:
        return self.offset("i64", array, self.integer("mul", number, length))

    def choice(
        self, comparison: str, left: Integer, right: Integer, chosen: Integer, otherwise: Integer
    ) -> str:
        return self.select(
            _WORD, self.integer(f"icmp {comparison}", left, right), f"{chosen}", f"{otherwise}"
        )

    def maximum(self, left: Integer, right: Integer) -> str:
        return self.choice("sgt", left, right, left, right)


def cutting(target: Target) -> str:
    """Fills `bounds` so that each tile of a sorted index points into the same tile.

    Takes the count of sizes and of tiles; the sizes and `bounds`; and the index or null, with the places
    among the sizes of its items and of the rows that it picks.
    """
    writer = _WordWriter()
    count, tiles, sizes, bounds = (
        writer.argument(),
        writer.argument(),
        *(writer.argument("ptr") for _ in range(2)),
    )
    index, items_at, rows_at = writer.argument("ptr"), writer.argument(), writer.argument()
    with writer.loop(0, writer.integer("add", tiles, 1)) as tile, writer.loop(0, count) as at:
        share = writer.integer("udiv", writer.integer("mul", tile, writer.get(sizes, at)), tiles)
        writer.put(writer.row(bounds, tile, count), at, share)
    writer.return_if(writer.value(f"icmp eq ptr {index}, null"), 0)
    items, rows, found = writer.get(sizes, items_at), writer.get(sizes, rows_at), writer.variable(_WORD)
    writer.return_if(writer.integer("icmp eq", items, 0), 0)
    with writer.loop(1, tiles) as tile:
        own, before = (writer.row(bounds, writer.integer("sub", tile, back), count) for back in (0, 1))
        # Items and rows both cost time. The bounds must be safe even if the index is not as promised.
        by_items = writer.minimum(writer.maximum(writer.get(index, writer.get(own, items_at)), 0), rows)
        middle = writer.integer("lshr", writer.integer("add", writer.get(own, rows_at), by_items), 1)
        writer.put(own, rows_at, first_row := writer.maximum(middle, writer.get(before, rows_at)))
        writer.put(found, 0, writer.get(before, items_at))
        with writer.loop(0, 41) as turn:  # a bisection
            leap = writer.integer("lshr", 1 << 40, turn)
            further = writer.minimum(writer.integer("add", writer.get(found), leap), items)
            last = writer.get(index, writer.integer("sub", further, 1))
            writer.put(found, 0, writer.choice("slt", last, first_row, further, writer.get(found)))
        writer.put(own, items_at, writer.get(found))
    return writer.source()


def placing(target: Target) -> str:
    """Fills the first `slots` and `strides` for buffers that lie one after another, and returns their bytes.

    Takes the counts of sizes, tiles and partitions; `bounds`, `reach`, `slots` and `strides`; the count of
    buffers and their table; and the address of the memory.
    """
    writer = _WordWriter()
    count, tiles, partitions = (writer.argument() for _ in range(3))
    bounds, reach, slots, strides = (writer.argument("ptr") for _ in range(4))
    buffers, table, memory = writer.argument(), writer.argument("ptr"), writer.argument()
    largest, used = writer.variable(f"[{MOST_SIZES} x i64]"), writer.variable(_WORD)
    with writer.loop(0, count) as at:
        writer.put(largest, at, 0)
        with writer.loop(0, tiles) as tile:
            first, stop = (
                writer.get(writer.row(bounds, writer.integer("add", tile, by), count), at) for by in (0, 1)
            )
            writer.put(
                largest, at, writer.maximum(writer.get(largest, at), writer.integer("sub", stop, first))
            )
    writer.put(used, 0, 0)
    with writer.loop(0, buffers) as number:
        storage, size, row_bytes = (writer.get(writer.row(table, number, 3), at) for at in range(3))
        own = writer.get(writer.row(bounds, tiles, count), size)
        rows = writer.choice("eq", storage, Storage.OWN, own, writer.get(reach, size))
        rows = writer.choice("eq", storage, Storage.TILE, writer.get(largest, size), rows)
        writer.put(strides, number, stride := writer.integer("mul", rows, row_bytes))
        writer.put(slots, number, writer.integer("add", memory, writer.get(used)))
        length = writer.integer("mul", stride, writer.choice("sge", storage, Storage.COPY, partitions, 1))
        # An odd number of cache lines keeps buffers of equal size from competing for the same cache sets.
        lines = writer.integer("and", writer.integer("add", length, ALIGNMENT - 1), -ALIGNMENT)
        writer.put(used, 0, writer.integer("add", writer.get(used), writer.integer("or", lines, ALIGNMENT)))
    return writer.source(result=writer.get(used))


def running(target: Target) -> str:
    """Makes a stage's calls for each tile of one partition, and returns nonzero if one fails.

    Takes what `placing` does up to `strides`; the count of calls and their table; and the partition.
    """
    writer = _WordWriter()
    count, tiles, partitions = (writer.argument() for _ in range(3))
    bounds, reach, slots, strides = (writer.argument("ptr") for _ in range(4))
    calls, table, partition = writer.argument(), writer.argument("ptr"), writer.argument()
    cursor, words = writer.variable("ptr"), writer.variable(f"[{LONGEST_CALL} x i64]")
    numbers, turns = (
        writer.variable(f"[{3 + 3 * MOST_SIZES} x i64]"),
        writer.integer("udiv", tiles, partitions),
    )
    with writer.loop(0, turns) as turn:
        own = writer.row(bounds, writer.integer("add", writer.integer("mul", partition, turns), turn), count)
        for at, each in enumerate(("1", partitions, writer.choice("eq", turn, 0, 1, 0))):
            writer.put(numbers, at, each)
        with writer.loop(0, count) as size:
            first, stop = writer.get(own, size), writer.get(own, writer.integer("add", size, count))
            for at, each in enumerate((writer.get(reach, size), first, writer.integer("sub", stop, first))):
                writer.put(writer.row(numbers, size, 3), 3 + at, each)
        writer.statement(f"store ptr {table}, ptr {cursor}")
        with writer.loop(0, calls):
            call = writer.value(f"load ptr, ptr {cursor}")
            length, entries = writer.get(call), writer.offset("i64", call, 1)
            with writer.loop(0, length) as word:
                slot, stride, number, factor = (
                    writer.get(writer.row(entries, word, 4), at) for at in range(4)
                )
                start = writer.integer("mul", partition, writer.get(strides, stride))
                within = writer.integer(
                    "add", start, writer.integer("mul", factor, writer.get(numbers, number))
                )
                writer.put(words, word, writer.integer("add", writer.get(slots, slot), within))
            kernel = writer.value(f"load ptr, ptr {words}")
            status = writer.value(f"call i64 {kernel}(ptr {writer.offset('i64', words, 1)})")
            writer.return_if(writer.integer("icmp ne", status, 0), 1)
            writer.statement(f"store ptr {writer.row(entries, length, 4)}, ptr {cursor}")
    return writer.source()


def zeroing(dtype: torch.dtype, target: Target) -> str:
    """Takes an address, a row count, a row's width, and one to act or zero not to."""
    writer = Writer()
    address, count = writer.argument("ptr"), writer.integer("mul", writer.argument(), writer.argument())
    for lanes, at in _covering(writer, dtype, writer.integer("mul", count, writer.argument())):
        writer.store(lanes, lanes.constant(0), writer.offset(lanes.element, address, at))
    return writer.source()


def merging(dtype: torch.dtype, target: Target) -> str:
    """Sets some rows to their sum over copies that lie one after another.

    Takes those rows' address, first number and count; the copies' address and count; and a copy's shape.
    """
    writer, element = Writer(), Lanes(dtype).element
    sums, first, rows = writer.argument("ptr"), writer.argument(), writer.argument()
    copies, count, all_rows, width = writer.argument("ptr"), *(writer.argument() for _ in range(3))
    source = writer.offset(element, copies, writer.integer("mul", first, width))
    stride = writer.integer("mul", all_rows, width)
    for lanes, at in _covering(writer, dtype, writer.integer("mul", rows, width)):
        part, total = writer.offset(element, source, at), writer.variable(lanes)
        writer.store(lanes, writer.load(lanes, part), total)
        with writer.loop(1, count) as copy:
            address = writer.offset(element, part, writer.integer("mul", copy, stride))
            writer.accumulate(lanes, writer.load(lanes, address), total)
        writer.store(lanes, writer.load(lanes, total), writer.offset(element, sums, at))
    return writer.source()


def _covering(writer: Writer, dtype: torch.dtype, count: str) -> Iterator[tuple[Lanes, str]]:
    """Loops over `count` numbers, a cache line at a time and then singly."""
    block = ALIGNMENT // dtype.itemsize
    whole = writer.integer("and", count, -block)
    for start, stop, lanes in ((0, whole, Lanes(dtype, block)), (whole, count, Lanes(dtype))):
        with writer.loop(start, stop, lanes.count) as at:
            yield lanes, at
