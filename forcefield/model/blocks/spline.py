"""Where a distance falls on its pair's spline.

A spline serves one ordered pair of groups of elements. Its knots run from a little inside their shortest
training distance to the cutoff. A pair of elements enters it at its own shortest distance, and shorter ones
are squeezed smoothly into that place: no data say what the network should do there, and a polynomial left
to itself digs holes that no repulsive core can fill.
"""

import numpy as np

from forcefield.model.statistics import Statistics
from ops.forms import Expression, floor, relu, rsqrt

PIECES = 22
SPAN = 4  # control points under one piece of a cubic B-spline
POINTS = PIECES + SPAN - 1
GRID_WIDTH = 5

_START, _SOFTNESS = 0.9, 0.04  # as shares of the shortest distance
_JUST_BELOW_ONE = 1 - 1e-6  # puts the cutoff itself into the last piece


def grids(cutoff: float, statistics: Statistics) -> np.ndarray:
    """[pairs of elements, GRID_WIDTH]: what `locate` needs."""
    splines, starts = _splines(statistics)
    start, softness = (share * statistics.shortest_distances.ravel() for share in (_START, _SOFTNESS))
    entry = PIECES * (start - starts[splines]) / (cutoff - starts[splines])
    scale = (PIECES - entry) / (cutoff - start + np.hypot(cutoff - start, softness))
    return np.stack([splines * POINTS, entry, start, softness, scale], axis=1)


def knot_distances(cutoff: float, statistics: Statistics) -> np.ndarray:
    """[splines, POINTS] Å: about where each control point has the most weight."""
    starts = _splines(statistics)[1][:, None]
    return starts + (cutoff - starts) * (np.arange(POINTS) - 1) / PIECES


def _splines(statistics: Statistics) -> tuple[np.ndarray, np.ndarray]:
    """The spline [pairs] of each pair of elements, and where each spline starts [splines], in Å."""
    splines = np.add.outer(statistics.groups * statistics.group_count, statistics.groups).ravel()
    shortest = np.full(statistics.group_count**2, np.inf)
    np.minimum.at(shortest, splines, statistics.shortest_distances.ravel())
    return splines, _START * shortest


def locate(distance: Expression, grid: list[Expression]) -> tuple[Expression, list[Expression]]:
    """The row of the first of the SPAN control points at `distance`, and their weights."""
    first_row, entry, start, softness, scale = grid
    beyond = distance - start
    square = beyond * beyond + softness * softness
    position = entry + (beyond + square * rsqrt(square)) * scale
    position = position - relu(position - PIECES)
    piece = floor(position * _JUST_BELOW_ONE)
    return first_row + piece, _point_weights(position - piece)


def _point_weights(fraction: Expression) -> list[Expression]:
    """The weights of a piece's SPAN control points, `fraction` of the way through it."""

    def outer(t: Expression) -> Expression:
        return t * t * t * (1 / 6)

    def inner(t: Expression) -> Expression:
        return t * t * (t * 0.5 - 1) + 2 / 3

    rest = 1 - fraction
    return [outer(rest), inner(fraction), inner(rest), outer(fraction)]
