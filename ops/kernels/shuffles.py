"""Moving numbers between the lanes of vectors.

Processors shuffle fastest within 128 bits, so these work on such blocks for as long as they can.
"""

import itertools
from collections.abc import Iterable, Sequence

from ops.kernels.writer import Lanes, Writer


def block_of(lanes: Lanes) -> Lanes:
    return Lanes(lanes.dtype, min(16 // lanes.dtype.itemsize, lanes.count))


def shuffled(writer: Writer, lanes: Lanes, first: str, second: str, picks: Iterable[int]) -> str:
    """The `picks` count through `first`, and then through `second`."""
    places = [f"i32 {each}" for each in picks]
    mask = f"<{len(places)} x i32> <{', '.join(places)}>"
    return writer.value(f"shufflevector {lanes} {first}, {lanes} {second}, {mask}")


def joined(writer: Writer, lanes: Lanes, parts: Sequence[str]) -> str:
    """One vector of these, whose count is a power of two. They may be single numbers."""
    if lanes.count == 1 and len(parts) > 1:
        whole, result = Lanes(lanes.dtype, len(parts)), "poison"
        for at, each in enumerate(parts):
            result = writer.value(f"insertelement {whole} {result}, {lanes} {each}, i32 {at}")
        return result
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffled(writer, lanes, *pair, range(2 * lanes.count)) for pair in pairs]
        lanes = Lanes(lanes.dtype, 2 * lanes.count)
    return parts[0]


def part(writer: Writer, lanes: Lanes, vector: str, start: int, count: int) -> str:
    if count == lanes.count:
        return vector
    if count == 1:
        return writer.value(f"extractelement {lanes} {vector}, i32 {start}")
    return shuffled(writer, lanes, vector, "poison", range(start, start + count))


def transposed(writer: Writer, lanes: Lanes, rows: Sequence[str]) -> list[str]:
    """Each square that the `rows` form side by side, transposed. Their count is a power of two."""
    side, half = len(rows), len(rows) // 2
    for _ in range(half.bit_length()):
        pairs, rows = list(zip(rows[:half], rows[half:], strict=True)), []
        for pair, start in itertools.product(pairs, (0, half)):
            places = (first + start + at for first in range(0, lanes.count, side) for at in range(half))
            rows.append(shuffled(writer, lanes, *pair, (at + by for at in places for by in (0, lanes.count))))
    return [*rows]


def sums_of(writer: Writer, lanes: Lanes, vectors: Sequence[str]) -> str:
    """The sum over each one's lanes, side by side. They are as many as a block has lanes."""
    side = len(vectors)
    while len(vectors) > 1:
        evens = [
            first + source + at
            for first in range(0, lanes.count, side)
            for source in (0, lanes.count)
            for at in range(0, side, 2)
        ]
        vectors = [
            writer.add(lanes, *(shuffled(writer, lanes, *pair, (at + by for at in evens)) for by in (0, 1)))
            for pair in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    (result,) = vectors
    while lanes.count > side:
        half = Lanes(lanes.dtype, lanes.count // 2)
        result = writer.add(half, *(part(writer, lanes, result, at, half.count) for at in (0, half.count)))
        lanes = half
    return result
