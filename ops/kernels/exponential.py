"""The exponential in SIMD instructions. The C library's takes one number at a time.

exp(x) is 2ⁿ exp(r), with n the whole number nearest to x / ln 2. The rest r is small enough for a series.
"""

import math
from typing import NamedTuple

import torch

from ops.kernels.writer import Lanes, Writer

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6  # the first times any n is exact


class _Format(NamedTuple):
    integer: torch.dtype  # of the same size
    mantissa: int  # bits
    bias: int  # of the exponent
    limit: float  # beyond which the result is zero or infinite
    terms: int  # of the series


_FORMATS = {
    torch.float32: _Format(torch.int32, 23, 127, 105.0, 8),
    torch.float64: _Format(torch.int64, 52, 1023, 747.0, 14),
}


def exponential(writer: Writer, lanes: Lanes, value: str) -> str:
    """Within two units of the last place. It keeps a NaN."""
    kind = _FORMATS[lanes.dtype]
    integers, constant = Lanes(kind.integer, lanes.count), lanes.constant

    def integer(operation: str, left: str, right: str | int) -> str:
        if isinstance(right, int) and lanes.count > 1:
            right = f"splat ({integers.element} {right})"
        return writer.value(f"{operation} {integers} {left}, {right}")

    def plus_product(addend: str, left: str, right: str) -> str:
        return writer.add(lanes, writer.multiply(lanes, left, right), addend)

    for comparison, bound in (("ogt", constant(kind.limit)), ("olt", constant(-kind.limit))):
        value = writer.select(
            lanes, writer.value(f"fcmp {comparison} {lanes} {value}, {bound}"), bound, value
        )
    # Adding this leaves no bits for a fraction, and n in the lowest ones.
    rounder = 1.5 * 2**kind.mantissa
    shifted = plus_product(constant(rounder), value, constant(1 / math.log(2)))
    whole = writer.add(lanes, shifted, constant(-rounder))
    rest = plus_product(plus_product(value, whole, constant(-_LN2_HIGH)), whole, constant(-_LN2_LOW))
    result = constant(1 / math.factorial(kind.terms - 1))
    for order in reversed(range(kind.terms - 1)):
        result = plus_product(constant(1 / math.factorial(order)), result, rest)

    bits = (writer.value(f"bitcast {lanes} {each} to {integers}") for each in (shifted, constant(rounder)))
    power = integer("sub", *bits)
    half = integer("ashr", power, 1)
    for each in (half, integer("sub", power, half)):  # 2ⁿ itself may not be a normal number
        exponent = integer("shl", integer("add", each, kind.bias), kind.mantissa)
        result = writer.multiply(lanes, result, writer.value(f"bitcast {integers} {exponent} to {lanes}"))
    return result


def sigmoid(writer: Writer, lanes: Lanes, value: str) -> str:
    one, decay = lanes.constant(1), exponential(writer, lanes, writer.value(f"fneg {lanes} {value}"))
    return writer.value(f"fdiv {lanes} {one}, {writer.add(lanes, one, decay)}")
