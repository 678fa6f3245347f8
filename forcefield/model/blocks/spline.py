"""Where a distance falls on its pair's spline.

A spline serves one ordered pair of groups of elements. Each pair of elements has a grid of its own on it,
scaled to its bond length, so that pairs of any size can share a spline. Well inside that length, where the
data of its spline run out, the network levels off. Its untrained waves would otherwise outweigh the
repulsion there.
"""

import numpy as np

from forcefield.model.blocks.elements import bond_lengths
from forcefield.model.statistics import Statistics
from ops.forms import Expression, floor, relu, rsqrt

PIECES = 22
SPAN = 4  # control points under one piece of a cubic B-spline
POINTS = PIECES + SPAN - 1
KNOTS = (np.arange(POINTS) - 1) / PIECES  # about where each point has the most weight, from 0 to 1
GRID_WIDTH = 8

_START, _SOFTNESS = 0.55, 0.08  # of a grid, in bond lengths
_LONGEST_EDGE, _DEPTH = 0.85, 0.05  # bond lengths: where levelling off begins at most, and how far it takes
_BOND_PLACE = 0.3  # of the way along the spline, towards which a grid is bent so as to put its bond there
_JUST_BELOW_ONE = 1 - 1e-6  # puts the cutoff itself into the last piece


def of_pairs(statistics: Statistics) -> np.ndarray:
    """[pairs of elements]: the number of each one's spline."""
    return np.add.outer(statistics.groups * statistics.group_count, statistics.groups).ravel()


def grids(cutoff: float, statistics: Statistics) -> np.ndarray:
    """[pairs of elements, GRID_WIDTH]: what `locate` needs."""
    lengths = bond_lengths(statistics.numbers).ravel().clip(max=0.75 * cutoff)
    start, softness = _START * lengths, _SOFTNESS * lengths
    bond, end = (each - start + np.hypot(each - start, softness) for each in (lengths, cutoff))
    bend = np.sqrt(bond / (end - bond) * (1 - _BOND_PLACE) / _BOND_PLACE)
    own, edges = of_pairs(statistics), np.full(statistics.group_count**2, _LONGEST_EDGE)
    np.minimum.at(edges, own, statistics.sparse_distances.ravel() / lengths)
    levelling = edges[own] * lengths, 1 / (_DEPTH * lengths)
    return np.column_stack([own * POINTS, 0 * start, start, softness, 1 / end, bend, *levelling])


def locate(distance: Expression, grid: list[Expression]) -> tuple[Expression, list[Expression]]:
    """The row of the first of the SPAN control points at `distance`, and their weights."""
    # `entry` is for version 1, whose pairs begin partway along their spline.
    first_row, entry, start, softness, scale, bend, edge, per_depth = grid
    inside = relu(edge - distance)
    beyond = distance - start + inside * (1 - rsqrt(1 + inside * inside * per_depth * per_depth))
    square = beyond * beyond + softness * softness
    way = entry + (beyond + square * rsqrt(square)) * scale
    divisor = way + bend * relu(1 - way)
    piece, weights = piece_at(PIECES * way * rsqrt(divisor * divisor), PIECES)
    return first_row + piece, weights


def piece_at(position: Expression, pieces: int) -> tuple[Expression, list[Expression]]:
    """For a `position` from 0 to `pieces`: the number of its piece, and the weights of that one's points."""
    position = position - relu(position - pieces)
    piece = floor(position * _JUST_BELOW_ONE)
    return piece, _point_weights(position - piece)


def _point_weights(fraction: Expression) -> list[Expression]:
    """The weights of a piece's SPAN control points, `fraction` of the way through it."""

    def outer(t: Expression) -> Expression:
        return t * t * t * (1 / 6)

    def inner(t: Expression) -> Expression:
        return t * t * (t * 0.5 - 1) + 2 / 3

    rest = 1 - fraction
    return [outer(rest), inner(fraction), inner(rest), outer(fraction)]
