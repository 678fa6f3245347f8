"""Errors of predictions against labels, as numbers and as a table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from forcefield.data.frame import Frame
from forcefield.result import Result

UNITS = {"energy": "meV", "energy_per_atom": "meV/atom", "forces": "meV/Å", "stress": "meV/Å³"}
_TITLES = {"energy": "energy", "energy_per_atom": "energy", "forces": "forces", "stress": "stress"}
_MILLI = 1000

Errors = dict[str, Any]
"""`frames`, and for each quantity that has labels its `mae`, `rmse`, `unit` and labelled `frames`."""


@dataclass
class _Tally:
    frames: int = 0
    count: int = 0
    absolute: float = 0.0
    square: float = 0.0

    def add(self, difference: np.ndarray | float) -> None:
        self.frames += 1
        self.count += np.size(difference)
        self.absolute += float(np.abs(difference).sum())
        self.square += float(np.square(difference).sum())


def measure_errors(predictions: Iterable[tuple[Frame, Result]]) -> Errors:
    """Unweighted errors over force components, the six stress components, and frames for energies."""
    tallies = {quantity: _Tally() for quantity in UNITS}
    frames = 0
    for frame, result in predictions:
        frames += 1
        if frame.energy is not None:
            tallies["energy"].add(result.energy - frame.energy)
            tallies["energy_per_atom"].add((result.energy - frame.energy) / len(frame.numbers))
        if frame.forces is not None:
            tallies["forces"].add(result.forces - frame.forces)
        if frame.stress is not None and result.stress is not None:
            tallies["stress"].add((result.stress - frame.stress)[np.triu_indices(3)])
    errors: Errors = {"frames": frames}
    for quantity, tally in tallies.items():
        if tally.frames:
            errors[quantity] = {
                "mae": _MILLI * tally.absolute / tally.count,
                "rmse": _MILLI * (tally.square / tally.count) ** 0.5,
                "unit": UNITS[quantity],
                "frames": tally.frames,
            }
    return errors


def format_table(errors_by_set: Mapping[str, Errors]) -> str:
    """One row per set, and an MAE and an RMSE column per quantity that any set has."""
    quantities = [name for name in UNITS if any(name in errors for errors in errors_by_set.values())]
    width = max(map(len, errors_by_set))
    lines = [
        " " * (width + 8) + "".join(f"{f'{_TITLES[name]}, {UNITS[name]}':>20}" for name in quantities),
        " " * width + f"{'frames':>8}" + f"{'MAE':>11}{'RMSE':>9}" * len(quantities),
    ]
    for label, errors in errors_by_set.items():
        cells = [
            f" {errors[name]['mae']:10.2f} {errors[name]['rmse']:8.2f}"
            if name in errors
            else f"{'-':>11}{'-':>9}"
            for name in quantities
        ]
        lines.append(f"{label:<{width}}{errors['frames']:>8}" + "".join(cells))
    return "\n".join(lines)
