"""The product of a sender's features with an edge's direction, in few operations.

A feature of degree l is a polynomial of that degree in x, y and z, up to multiples of x² + y² + z². So z² is
−x² − y², and 2l + 1 monomials are left. Raising a feature's degree along the direction n multiplies it by
n · (x, y, z), and lowering it differentiates it along n. Unlike with harmonics, neither has any coefficients.
"""

import functools
import itertools
import operator
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from forcefield.model.blocks.coupling import Path, gaunt_block
from forcefield.model.blocks.harmonics import spherical_harmonics

Monomial = tuple[int, int, int]  # the exponents of x, y and z
Numbers = list[Any]  # or symbols


class Route(NamedTuple):
    """A feature of degree `source` is lowered to degree `via` along an edge, and raised to `result`."""

    result: int
    via: int
    source: int


def edge_routes(result: int, source: int) -> list[Route]:
    """They span the same maps as all coupling paths with an edge's harmonics."""
    candidates = itertools.product(range(result + 1), range(source + 1), range(source + 1))
    return [Route(a, b, c) for a, b, c in candidates if b <= min(a, c)]


def highest_power(result: int, source: int) -> int:
    """That `couple_along_edge` needs of the direction, for the routes up to these degrees."""
    return max(result - source, min(source, 1))


def powers_of(direction: Numbers, max_degree: int) -> Numbers:
    """The polynomials (n · (x, y, z))^l of the unit vector n, for l from 0 to `max_degree`."""
    rising = itertools.accumulate([direction] * max_degree, _product, initial=[0 * direction[0] + 1])
    return [each for power in rising for each in power]


def couple_along_edge(
    routes: Sequence[Route], weights: Numbers, features: Numbers, powers: Numbers
) -> Numbers:
    """The weighted sum of the routes into each degree, as polynomials. `features` are harmonics."""
    terms: dict[int, dict[int, list[Numbers]]] = defaultdict(lambda: defaultdict(list))
    for route, weight in zip(routes, weights, strict=True):
        lowered = _lowered(_part(features, route.source), route.via, _part(powers, 1))
        terms[route.result][route.via].append([weight * each for each in lowered])
    found = []
    for result, by_via in terms.items():
        polynomial: Numbers = []
        for parts in by_via.values():  # by Horner's rule
            raised = [_product(polynomial, _part(powers, 1))] if polynomial else []
            polynomial = [functools.reduce(operator.add, each) for each in zip(*parts, *raised, strict=True)]
        left = result - max(by_via)
        found += _product(polynomial, _part(powers, left)) if left else polynomial
    return found


def as_harmonics(polynomials: Numbers) -> Numbers:
    """Of all degrees from zero. It makes a direction's harmonics of `powers_of` it."""
    degrees = range(round(len(polynomials) ** 0.5))
    return [each for at in degrees for each in _mapped(_to_harmonics(at), _part(polynomials, at))]


def gaunt_factor(route: Route) -> float:
    """On its weight, so that it is two products with harmonics by `gaunt_block`."""
    axis, factor = [0.0, 0.0, 1.0], 1.0
    for result, left in ((route.via, route.source), (route.result, route.via)):
        right = abs(result - left)
        factor *= gaunt_block(Path(result, left, right))[result, left, right] * (2 * right + 1) ** 0.5
    harmonics = spherical_harmonics(0.0, 0.0, 1.0, route.source)
    own = couple_along_edge([route], [1.0], harmonics, powers_of(axis, route.result + 1))
    return float(factor * (2 * route.source + 1) ** 0.5 / (_to_harmonics(route.result) @ own)[route.result])


def _part(numbers: Numbers, degree: int) -> Numbers:
    return numbers[degree**2 : (degree + 1) ** 2]


def _monomials(degree: int) -> list[Monomial]:
    return [(degree - z - y, y, z) for z in (0, 1) for y in range(degree - z + 1)]


def _product(left: Numbers, right: Numbers) -> Numbers:
    sums: dict[Monomial, Any] = defaultdict(int)
    factors = (zip(_monomials(len(each) // 2), each, strict=True) for each in (left, right))
    for ((a, b, c), first), ((d, e, f), second) in itertools.product(*factors):
        sums[a + d, b + e, c + f] += first * second
    return [
        sums[x, y, z] - (sums[x - 2, y, z + 2] + sums[x, y - 2, z + 2])
        for x, y, z in _monomials(len(left) // 2 + len(right) // 2)
    ]


def _lowered(harmonics: Numbers, degree: int, direction: Numbers) -> Numbers:
    """The polynomial of that degree, but for a constant factor."""
    own = len(harmonics) // 2
    derivatives = _mapped(_scaled(_to_harmonics(own).T), harmonics)  # by each monomial's exponents
    for lower in reversed(range(degree, own)):
        known = dict(zip(_monomials(lower + 1), derivatives, strict=True))
        known |= {(x, y, 2): -(known[x + 2, y, 0] + known[x, y + 2, 0]) for x, y, z in _monomials(lower) if z}
        derivatives = [
            direction[0] * known[x + 1, y, z]
            + direction[1] * known[x, y + 1, z]
            + direction[2] * known[x, y, z + 1]
            for x, y, z in _monomials(lower)
        ]
    return _mapped(_scaled(np.linalg.inv(_to_harmonics(degree).T @ _to_harmonics(degree))), derivatives)


@functools.cache
def _to_harmonics(degree: int) -> np.ndarray:
    """[harmonics, monomials]"""
    points = np.random.default_rng(0).normal(size=(3, 100))
    x, y, z = points / np.linalg.norm(points, axis=0)
    given, wanted = powers_of([x, y, z], degree), spherical_harmonics(x, y, z, degree)
    return np.array(_part(wanted, degree)) @ np.linalg.pinv(_part(given, degree))


def _scaled(matrix: np.ndarray) -> np.ndarray:
    """So that its commonest entry is one, which needs no multiplication."""
    sizes = np.abs(matrix).round(10)
    return matrix / np.abs(matrix)[sizes == statistics.mode(sizes[sizes > 0].tolist())][0]


def _mapped(matrix: np.ndarray, numbers: Numbers) -> Numbers:
    return [
        sum(each * factor for each, factor in zip(numbers, row, strict=True))
        for row in matrix.round(13).tolist()
    ]
