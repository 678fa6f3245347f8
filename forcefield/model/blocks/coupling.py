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
