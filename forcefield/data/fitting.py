"""Least squares for energies per element."""

import numpy as np

_REWEIGHTINGS = 40


def row_space(counts: np.ndarray) -> np.ndarray:
    """An orthonormal basis [elements, rank] of the combinations of elements that `counts` determine."""
    _, sizes, directions = np.linalg.svd(counts.astype(np.float64), full_matrices=False)
    return directions[sizes > 1e-9 * sizes[0]].T


def outside_row_space(vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The part of `vectors` [..., elements] that `counts` [frames, elements] do not determine."""
    if not len(counts):
        return vectors
    basis = row_space(counts)
    return vectors - vectors @ basis @ basis.T


def robust_fit(matrix: np.ndarray, values: np.ndarray, tolerance: float = 4.0) -> np.ndarray:
    """Least squares with Huber's weights, so that a wrong energy cannot shift all the others.

    A misfit beyond `tolerance` times the median one counts only linearly. Less withstands more wrong values.
    """
    trust = np.ones(len(values))
    for _ in range(_REWEIGHTINGS):
        solution = np.linalg.lstsq(matrix * trust[:, None], values * trust, rcond=None)[0]
        misfits = np.abs(values - matrix @ solution)
        limit = max(tolerance * np.median(misfits), 1e-6)
        trust = np.sqrt(limit / np.maximum(misfits, limit))
    return solution
