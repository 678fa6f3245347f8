"""The kernels that run a schedule, and those that it needs besides its steps' own."""

import functools
from collections.abc import Iterator

import torch

from ops.kernels.compiler import Kernel
from ops.kernels.writer import Lanes, Writer

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
LONGEST_CALL = 512  # words


@functools.cache
def running() -> Kernel:
    """Makes some calls for each of some tiles, and returns nonzero if one fails.

    Takes a count of calls and their description: for each, its length and then the places of its kernel
    and arguments in a row of values. Then a count of tiles, their rows of values, and the rows' length.
    """
    writer = Writer()
    calls, description = writer.argument(), writer.argument("ptr")
    tiles, values, row_length = writer.argument(), writer.argument("ptr"), writer.argument()
    cursor, words = writer.variable("ptr"), writer.variable(f"[{LONGEST_CALL} x i64]")
    integers = Lanes(torch.int64)
    with writer.loop(0, tiles) as tile:
        row = writer.offset("i64", values, writer.integer("mul", tile, row_length))
        writer.statement(f"store ptr {description}, ptr {cursor}")
        with writer.loop(0, calls):
            call = writer.value(f"load ptr, ptr {cursor}")
            length, places = writer.load(integers, call), writer.offset("i64", call, 1)
            with writer.loop(0, length) as at:
                place = writer.load(integers, writer.offset("i64", places, at))
                word = writer.load(integers, writer.offset("i64", row, place))
                writer.store(integers, word, writer.offset("i64", words, at))
            kernel = writer.value(f"load ptr, ptr {words}")
            status = writer.value(f"call i64 {kernel}(ptr {writer.offset('i64', words, 1)})")
            writer.fail_if(writer.integer("icmp ne", status, 0), 1)
            writer.statement(f"store ptr {writer.offset('i64', places, length)}, ptr {cursor}")
    return Kernel(writer.source())


@functools.cache
def zeroing(dtype: torch.dtype) -> Kernel:
    """Takes an address, a row count, a row's width, and one to act or zero not to."""
    writer = Writer()
    address, count = writer.argument("ptr"), writer.integer("mul", writer.argument(), writer.argument())
    for lanes, at in _covering(writer, dtype, writer.integer("mul", count, writer.argument())):
        writer.store(lanes, lanes.constant(0), writer.offset(lanes.element, address, at))
    return Kernel(writer.source())


@functools.cache
def merging(dtype: torch.dtype) -> Kernel:
    """Sets some rows to their sum over copies that lie one after another.

    Takes those rows' address, first number and count; the copies' address and count; and a copy's shape.
    """
    writer, element = Writer(), Lanes(dtype).element
    target, first, rows = writer.argument("ptr"), writer.argument(), writer.argument()
    copies, count, all_rows, width = writer.argument("ptr"), *(writer.argument() for _ in range(3))
    source = writer.offset(element, copies, writer.integer("mul", first, width))
    stride = writer.integer("mul", all_rows, width)
    for lanes, at in _covering(writer, dtype, writer.integer("mul", rows, width)):
        part, total = writer.offset(element, source, at), writer.variable(lanes)
        writer.store(lanes, writer.load(lanes, part), total)
        with writer.loop(1, count) as copy:
            address = writer.offset(element, part, writer.integer("mul", copy, stride))
            writer.accumulate(lanes, writer.load(lanes, address), total)
        writer.store(lanes, writer.load(lanes, total), writer.offset(element, target, at))
    return Kernel(writer.source())


def _covering(writer: Writer, dtype: torch.dtype, count: str) -> Iterator[tuple[Lanes, str]]:
    """Loops over `count` numbers, a cache line at a time and then singly."""
    block = ALIGNMENT // dtype.itemsize
    whole = writer.integer("and", count, -block)
    for start, stop, lanes in ((0, whole, Lanes(dtype, block)), (whole, count, Lanes(dtype))):
        with writer.loop(start, stop, lanes.count) as at:
            yield lanes, at
