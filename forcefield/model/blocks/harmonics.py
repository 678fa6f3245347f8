"""Real spherical harmonics, written once for numbers, arrays and symbols alike."""

import math
from typing import Any


def component_count(degree: int) -> int:
    """How many harmonics there are of degrees 0 to `degree`."""
    return (degree + 1) ** 2


def components(degree: int) -> range:
    """Where the harmonics of exactly `degree` stand in the list of all."""
    return range(degree**2, (degree + 1) ** 2)


def spherical_harmonics(x: Any, y: Any, z: Any, max_degree: int) -> list[Any]:
    """The harmonics of the unit vector (x, y, z), by degree and then by order from -l to l.

    Each has a mean square of one over the sphere. They are polynomials, so no direction is singular.
    """
    result: list[Any] = [None] * component_count(max_degree)
    cosine, sine = 0 * x + 1, 0 * x  # the real and imaginary parts of (x + iy)^order
    for order in range(max_degree + 1):
        # The associated Legendre functions without their factor sin^order, by upward recurrence.
        previous: Any = 0
        legendre: Any = math.prod(range(1, 2 * order, 2))
        for degree in range(order, max_degree + 1):
            centre = degree * (degree + 1)
            norm = math.sqrt(
                (2 * degree + 1) * math.factorial(degree - order) / math.factorial(degree + order)
            )
            if order == 0:
                result[centre] = legendre * norm * cosine
            else:
                scaled = legendre * (norm * math.sqrt(2))
                result[centre + order], result[centre - order] = scaled * cosine, scaled * sine
            step = degree - order + 1
            previous, legendre = (
                legendre,
                z * legendre * ((2 * degree + 1) / step) - previous * ((degree + order) / step),
            )
        cosine, sine = cosine * x - sine * y, sine * x + cosine * y
    return result
