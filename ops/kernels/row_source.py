"""The LLVM IR of gathers and scatters over rows. Each kernel returns 1 at the first index out of bounds."""

from collections.abc import Callable

import torch

from ops.kernels.compiler import Target
from ops.kernels.writer import Integer, Lanes, Writer

GATHER = "gather"
WIDEST_UNROLLED = 128  # bytes; up to here a kernel is made for the row's exact width

_CACHE_LINE = 64
_ROWS_AHEAD = 8  # how far ahead a wide row of the table is requested from memory
_MOST_BYTES_AHEAD = 512  # of each such row; the processor's own prefetcher follows on


def row_source(
    operation: str, dtype: torch.dtype, width: int | None, index_dtype: torch.dtype, target: Target
) -> str:
    """`operation` is GATHER or a reduction, and `width` the numbers in a row, or None for any wide row.

    The arguments: the item count, the index, the table's row count, the table, the items and the width.
    """
    writer, element = Writer(), Lanes(dtype).element
    count, index, size = writer.argument(), writer.argument("ptr"), writer.argument()
    table, items, any_width = writer.argument("ptr"), writer.argument("ptr"), writer.argument()
    row_width = any_width if width is None else width

    def table_row(row: str) -> str:
        return writer.offset(element, table, writer.integer("mul", row, row_width))

    with writer.loop(0, count) as item:
        row = table_row(_checked_row(writer, index, index_dtype, item, size))
        own = writer.offset(element, items, writer.integer("mul", item, row_width))
        if width is None or width * dtype.itemsize >= _CACHE_LINE:
            # A prefetch cannot fault, so this index needs no check yet.
            coming = writer.minimum(writer.integer("add", item, _ROWS_AHEAD), writer.integer("sub", count, 1))
            _prefetch(
                writer,
                table_row(_load_index(writer, index, index_dtype, coming)),
                writer.integer("mul", row_width, dtype.itemsize),
            )

        def move(lanes: Lanes, at: Integer) -> None:
            in_table, in_items = writer.offset(element, row, at), writer.offset(element, own, at)
            if operation == GATHER:
                writer.store(lanes, writer.load(lanes, in_table), in_items)
            elif operation == "assign":
                writer.store(lanes, writer.load(lanes, in_items), in_table)
            else:
                old, new = writer.load(lanes, in_table), writer.load(lanes, in_items)
                writer.store(lanes, _combine(writer, operation, lanes, old, new), in_table)

        _cover_row(writer, Lanes.widest(dtype, target), row_width, move)
    return writer.source()


def flatten_source(depth: int, index_dtype: torch.dtype) -> str:
    """Coordinates to row numbers. The arguments: the count, the coordinates, the result and each size."""
    writer = Writer()
    count, index, result = writer.argument(), writer.argument("ptr"), writer.argument("ptr")
    sizes = [writer.argument() for _ in range(depth)]
    with writer.loop(0, count) as item:
        row: Integer = 0
        for axis, size in enumerate(sizes):
            place = writer.integer("add", writer.integer("mul", item, depth), axis)
            row = writer.integer(
                "add", writer.integer("mul", row, size), _checked_row(writer, index, index_dtype, place, size)
            )
        writer.statement(f"store i64 {row}, ptr {writer.offset('i64', result, item)}, align 1")
    return writer.source()


def _load_index(writer: Writer, index: str, dtype: torch.dtype, place: str) -> str:
    lanes = Lanes(dtype)
    value = writer.load(lanes, writer.offset(lanes.element, index, place))
    return value if dtype == torch.int64 else writer.value(f"sext {lanes} {value} to i64")


def _checked_row(writer: Writer, index: str, dtype: torch.dtype, place: str, size: str) -> str:
    value = _load_index(writer, index, dtype, place)
    row = writer.integer("add", value, writer.integer("and", writer.integer("ashr", value, 63), size))
    writer.fail_if(writer.integer("icmp uge", row, size), 1)
    return row


def _prefetch(writer: Writer, address: str, row_bytes: str) -> None:
    with writer.loop(0, writer.minimum(row_bytes, _MOST_BYTES_AHEAD), _CACHE_LINE) as at:
        writer.prefetch(writer.offset("i8", address, at))


def _cover_row(writer: Writer, widest: Lanes, width: Integer, move: Callable[[Lanes, Integer], None]) -> None:
    if isinstance(width, int):
        for at in range(0, width, widest.count):
            move(Lanes(widest.dtype, min(widest.count, width - at)), at)
        return
    start: Integer = 0
    for count in (4 * widest.count, widest.count, 1):
        stop = writer.integer("and", width, -count)
        with writer.loop(start, stop, count) as column:
            move(Lanes(widest.dtype, count), column)
        start = stop


def _combine(writer: Writer, reduce: str, lanes: Lanes, old: str, new: str) -> str:
    is_float = lanes.dtype.is_floating_point
    if reduce in ("sum", "prod"):
        return writer.value(
            f"{'f' if is_float else ''}{'add' if reduce == 'sum' else 'mul'} {lanes} {old}, {new}"
        )
    truth = "i1" if lanes.count == 1 else f"<{lanes.count} x i1>"
    order = "gt" if reduce == "amax" else "lt"
    comparison = "fcmp o" if is_float else "icmp s" if lanes.dtype.is_signed else "icmp u"
    replaces = writer.value(f"{comparison}{order} {lanes} {new}, {old}")
    if is_float:  # a NaN replaces anything, and then nothing compares beyond it
        replaces = writer.value(f"or {truth} {replaces}, {writer.value(f'fcmp uno {lanes} {new}, {new}')}")
    return writer.value(f"select {truth} {replaces}, {lanes} {new}, {lanes} {old}")
