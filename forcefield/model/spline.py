"""Where a distance falls on its pair's spline.

Each pair's knots run from a little inside its shortest training distance to the cutoff. Shorter distances
are squeezed smoothly into the first piece: no data say what the network should do there, and a polynomial
left to itself digs holes that no repulsive core can fill.
"""

import numpy as np
import torch
from torch import Tensor

from ops.forms import Expression, inverse_root

PIECES = 22
SPAN = 4  # control points under one piece of a cubic B-spline
POINTS = PIECES + SPAN - 1

_START, _SOFTNESS = 0.9, 0.04  # as shares of the shortest distance


def rulers(cutoff: float, shortest_distances: np.ndarray) -> np.ndarray:
    """[pairs, 3]: each spline's start (Å), the softness of that start (Å), and its scale (1/Å)."""
    start, softness = _START * shortest_distances.ravel(), _SOFTNESS * shortest_distances.ravel()
    return np.stack([start, softness, PIECES / (cutoff - start + np.hypot(cutoff - start, softness))], axis=1)


def knot_distances(cutoff: float, shortest_distances: np.ndarray) -> np.ndarray:
    """[pairs, POINTS] Å: about where each control point has the most weight."""
    start = _START * shortest_distances.reshape(-1, 1)
    return start + (cutoff - start) * (np.arange(POINTS) - 1) / PIECES


def pieces(distances: Tensor, rulers: Tensor) -> Tensor:
    """[edges]: the whole part of `position`, from `distances` [edges] and their `rulers` [edges, 3]."""
    start, softness, scale = rulers.unbind(dim=1)
    beyond = distances - start
    return torch.hypot(beyond, softness).add_(beyond).mul_(scale).floor_().clamp_(max=PIECES - 1)


def position(distance: Expression, ruler: list[Expression]) -> Expression:
    """From zero, far inside the start, to PIECES at the cutoff."""
    start, softness, scale = ruler
    beyond = distance - start
    square = beyond * beyond + softness * softness
    return (beyond + square * inverse_root(square)) * scale


def point_weights(fraction: Expression) -> list[Expression]:
    """The weights of a piece's SPAN control points, `fraction` of the way through it."""

    def outer(t: Expression) -> Expression:
        return t * t * t * (1 / 6)

    def inner(t: Expression) -> Expression:
        return t * t * (t * 0.5 - 1) + 2 / 3

    rest = 1 - fraction
    return [outer(rest), inner(fraction), inner(rest), outer(fraction)]
