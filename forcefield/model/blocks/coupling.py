"""Equivariant products of two sets of harmonics, through Gaunt coefficients."""

import functools
import itertools
import operator
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forcefield.model.blocks.harmonics import component_count, components, spherical_harmonics
from ops.forms import Expression, total


class Path(NamedTuple):
    """The degrees of one product and of its two factors."""

    result: int
    left: int
    right: int


def coupling_paths(result: int, left: int, right: int) -> list[Path]:
    """All paths up to these degrees. An even sum of degrees keeps every feature's parity natural."""
    candidates = itertools.product(range(result + 1), range(left + 1), range(right + 1))
    return [Path(a, b, c) for a, b, c in candidates if abs(b - c) <= a <= b + c and (a + b + c) % 2 == 0]


def couple(
    paths: Sequence[Path],
    weights: Sequence[Expression],
    left: Sequence[Expression],
    right: Sequence[Expression],
) -> list[Expression]:
    """The weighted sum of the paths into each degree. Inputs of unit variance give unit variance."""
    paths_into = Counter(path.result for path in paths)
    terms: list[list[Expression]] = [[] for _ in range(component_count(max(paths_into)))]
    for path, weight in zip(paths, weights, strict=True):
        # To save multiplications, the commonest coefficient moves into the weight, and the weight goes
        # to whichever of the left factor and the result has fewer components.
        block = gaunt_block(path)
        commonest = statistics.mode(np.abs(block[block != 0]).round(14).tolist())
        weight = weight * (commonest * paths_into[path.result] ** -0.5)
        before, after = (weight, 1) if path.left < path.result else (1, weight)
        lefts = [left[component] * before for component in components(path.left)]
        rights = [right[component] for component in components(path.right)]
        for component, matrix in zip(components(path.result), block / commonest, strict=True):
            terms[component].append(_bilinear(matrix, lefts, rights) * after)
    return [total(each) for each in terms]


class Route(NamedTuple):
    """A feature of degree `source` is cut down to degree `via` along an edge, and built up to `result`."""

    result: int
    via: int
    source: int


def edge_routes(result: int, source: int) -> list[Route]:
    """They span the same maps as all coupling paths with an edge's harmonics, in far fewer operations."""
    candidates = itertools.product(range(result + 1), range(source + 1), range(source + 1))
    return [Route(a, b, c) for a, b, c in candidates if b <= min(a, c)]


def couple_along_edge(
    routes: Sequence[Route],
    weights: Sequence[Expression],
    features: Sequence[Expression],
    harmonics: Sequence[Expression],
) -> list[Expression]:
    """The weighted sum of the routes into each degree."""
    mixed: dict[tuple[int, int], list[list[Expression]]] = defaultdict(list)
    for route, weight in zip(routes, weights, strict=True):
        source = [features[component] for component in components(route.source)]
        mixed[route.result, route.via].append(
            [weight * each for each in _shift(source, route.via, harmonics)]
        )
    terms: list[list[Expression]] = [[] for _ in range(component_count(max(routes).result))]
    for (result, _), parts in mixed.items():
        raised = _shift([total(each) for each in zip(*parts, strict=True)], result, harmonics)
        for component, each in zip(components(result), raised, strict=True):
            terms[component].append(each)
    return [total(each) for each in terms]


def _shift(feature: list[Expression], degree: int, harmonics: Sequence[Expression]) -> list[Expression]:
    """A feature's product of `degree` with the lowest harmonics that give one."""
    own = len(feature) // 2
    return (
        feature if own == degree else with_harmonics(Path(degree, own, abs(degree - own)), feature, harmonics)
    )


def with_harmonics(
    path: Path, feature: Sequence[Expression], harmonics: Sequence[Expression]
) -> list[Expression]:
    """The product of a feature of the path's left degree with the harmonics of its right one."""
    angular = [harmonics[component] for component in components(path.right)]
    # The harmonics have no channels, so their sums with the coefficients are made once for all channels.
    return [
        total(
            each * total(map(operator.mul, angular, row.round(14)))
            for each, row in zip(feature, matrix, strict=True)
        )
        for matrix in gaunt_block(path)
    ]


def _bilinear(matrix: np.ndarray, left: Sequence[Expression], right: Sequence[Expression]) -> Expression:
    """left · matrix · right, where coefficients that differ only in sign share one multiplication."""
    by_size: dict[float, list[Expression]] = defaultdict(list)
    for i, j in np.argwhere(matrix).tolist():
        product = left[i] * right[j]
        by_size[round(abs(float(matrix[i, j])), 12)].append(product if matrix[i, j] > 0 else -product)
    return total(total(products) * size for size, products in by_size.items())


@functools.cache
def gaunt_block(path: Path) -> np.ndarray:
    """Integrals [result, left, right] of three harmonics over the sphere, with rows of unit norm."""
    points = sum(path) + 1  # makes the quadrature exact
    heights, height_weights = np.polynomial.legendre.leggauss(points)
    z, angle = np.meshgrid(heights, 2 * np.pi * np.arange(points) / points, indexing="ij")
    radius = np.sqrt(1 - z**2)
    harmonics = np.stack(spherical_harmonics(radius * np.cos(angle), radius * np.sin(angle), z, max(path)))
    block = np.einsum(
        "z,kza,iza,jza->kij", height_weights, *(harmonics[components(degree)] for degree in path)
    )
    block *= np.sqrt(len(block)) / np.linalg.norm(block)
    return np.where(np.abs(block) > 1e-9, block, 0.0)
