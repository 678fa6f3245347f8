"""The optional labels of electrostatics, which stay among a frame's other entries."""

import numpy as np

from forcefield.data.frame import Frame


def dipole_of(frame: Frame) -> np.ndarray | None:
    """[3] e Å, about the origin. A periodic frame has none."""
    return None if frame.pbc.any() else _numbers(frame.info.get("dipole"), (3,))


def charges_of(frame: Frame) -> np.ndarray | None:
    """[atoms] e. ASE names the column either way."""
    return _numbers(frame.arrays.get("charges", frame.arrays.get("charge")), frame.numbers.shape)


def _numbers(value: object, shape: tuple[int, ...]) -> np.ndarray | None:
    array = np.asarray(value)
    return array.astype(np.float64) if array.shape == shape and array.dtype.kind in "fi" else None
