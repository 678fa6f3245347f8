"""The exponential and the logarithm in SIMD instructions. The C library's take one number at a time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ops.kernels.writer import Lanes, Writer

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6  # the first times any exponent is exact


class _Format(NamedTuple):
    integer: torch.dtype  # of the same size
    mantissa: int  # bits
    bias: int  # of the exponent
    limit: float  # beyond which an exponential is zero or infinite
    terms: int  # of a series


_FORMATS = {
    torch.float32: _Format(torch.int32, 23, 127, 105.0, 8),
    torch.float64: _Format(torch.int64, 52, 1023, 747.0, 14),
}


class _Bits:
    """Arithmetic on numbers of these `lanes`, and on their bits."""

    def __init__(self, writer: Writer, lanes: Lanes) -> None:
        self._writer, self._lanes, self.format = writer, lanes, _FORMATS[lanes.dtype]
        self._integers = Lanes(self.format.integer, lanes.count)
        # Adding this leaves no bits for a fraction, and a whole number in the lowest ones.
        self.rounder = 1.5 * 2**self.format.mantissa

    def of(self, value: str | float) -> str:
        return self._writer.value(f"bitcast {self._lanes} {self._number(value)} to {self._integers}")

    def as_number(self, bits: str) -> str:
        return self._writer.value(f"bitcast {self._integers} {bits} to {self._lanes}")

    def integer(self, operation: str, left: str, right: str | int) -> str:
        if isinstance(right, int) and self._lanes.count > 1:
            right = f"splat ({self._integers.element} {right})"
        return self._writer.value(f"{operation} {self._integers} {left}, {right}")

    def plus(self, addend: str | float, value: str, factor: str | float = 1.0) -> str:
        product = self._writer.multiply(self._lanes, value, self._number(factor))
        return self._writer.add(self._lanes, product, self._number(addend))

    def series(self, coefficients: Sequence[float], value: str) -> str:
        result = self._lanes.constant(coefficients[-1])
        for each in reversed(coefficients[:-1]):
            result = self.plus(each, result, value)
        return result

    def _number(self, value: str | float) -> str:
        return value if isinstance(value, str) else self._lanes.constant(value)


def exponential(writer: Writer, lanes: Lanes, value: str) -> str:
    """2ⁿ exp(r), with n the whole number nearest to value / ln 2. Within two units of the last place."""
    bits = _Bits(writer, lanes)
    kind = bits.format
    for comparison, bound in (("ogt", lanes.constant(kind.limit)), ("olt", lanes.constant(-kind.limit))):
        is_beyond = writer.value(f"fcmp {comparison} {lanes} {value}, {bound}")  # which a NaN is not
        value = writer.select(lanes, is_beyond, bound, value)
    shifted = bits.plus(bits.rounder, value, 1 / math.log(2))
    whole, power = (
        bits.plus(-bits.rounder, shifted),
        bits.integer("sub", bits.of(shifted), bits.of(bits.rounder)),
    )
    rest = bits.plus(bits.plus(value, whole, -_LN2_HIGH), whole, -_LN2_LOW)
    result = bits.series([1 / math.factorial(order) for order in range(kind.terms)], rest)
    half = bits.integer("ashr", power, 1)
    for each in (half, bits.integer("sub", power, half)):  # 2ⁿ itself may not be a normal number
        exponent = bits.integer("shl", bits.integer("add", each, kind.bias), kind.mantissa)
        result = writer.multiply(lanes, result, bits.as_number(exponent))
    return result


def sigmoid(writer: Writer, lanes: Lanes, value: str) -> str:
    one, decay = lanes.constant(1), exponential(writer, lanes, writer.value(f"fneg {lanes} {value}"))
    return writer.value(f"fdiv {lanes} {one}, {writer.add(lanes, one, decay)}")


def logarithm(writer: Writer, lanes: Lanes, value: str) -> str:
    """n ln 2 + 2 artanh((m − 1) / (m + 1)), for a normal, positive value 2ⁿ m with m between √½ and √2."""
    bits = _Bits(writer, lanes)
    kind, own = bits.format, bits.of(value)
    power = bits.integer("ashr", bits.integer("sub", own, bits.of(0.5**0.5)), kind.mantissa)
    mantissa = bits.as_number(bits.integer("sub", own, bits.integer("shl", power, kind.mantissa)))
    whole = bits.plus(-bits.rounder, bits.as_number(bits.integer("add", bits.of(bits.rounder), power)))
    ratio = writer.value(f"fdiv {lanes} {bits.plus(-1.0, mantissa)}, {bits.plus(1.0, mantissa)}")
    series = bits.series(
        [2 / (2 * order + 1) for order in range(kind.terms - 3)], writer.multiply(lanes, ratio, ratio)
    )
    return bits.plus(writer.multiply(lanes, series, ratio), whole, math.log(2))
