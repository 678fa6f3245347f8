"""Errors of predictions against labels, as numbers and as a table."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from tabulate import tabulate

from forcefield.data.frame import Frame
from forcefield.data.properties import LABELS, Prediction

UNITS = {"energy": "meV", "energy_per_atom": "meV/atom"}
UNITS |= {name: ("m" if row.unit.startswith("eV") else "10⁻³ ") + row.unit for name, row in LABELS.items()}
TITLES = {quantity: quantity.removesuffix("_per_atom") for quantity in UNITS}
MILLI = 1000
_DISTINCT = np.triu_indices(3)

Errors = dict[str, Any]
"""`frames`, and for each quantity that has labels its `mae`, `rmse`, `unit` and labelled `frames`."""


def pairs(frame: Frame, result: Prediction) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each quantity that the frame has, with its labels and their predictions [components], in eV and Å."""
    for name in LABELS:
        if (predicted := getattr(result, name)) is None or (label := frame.label(name)) is None:
            continue
        counted = frame.component_weights > 0 if name == "forces" else _DISTINCT if name == "stress" else ...
        label, predicted = np.asarray(label)[counted].ravel(), np.asarray(predicted)[counted].ravel()
        if len(label) and np.isfinite(label).all():
            yield name, label, predicted
        if name == "energy":
            yield "energy_per_atom", label / len(frame.numbers), predicted / len(frame.numbers)


class ErrorSums:
    """Unweighted errors over force components, the six stress components, and frames for energies.

    The `sums` of several add up to those of all their frames.
    """

    def __init__(self) -> None:
        self.sums = np.zeros(1 + 4 * len(UNITS))
        # Frames, components, absolute errors and squared errors.
        self._rows = dict(zip(UNITS, self.sums[1:].reshape(-1, 4), strict=True))

    def add(self, frame: Frame, result: Prediction) -> None:
        self.sums[0] += 1
        for quantity, label, predicted in pairs(frame, result):
            sizes = np.abs(predicted - label)
            self._rows[quantity] += (1, len(sizes), sizes.sum(), np.square(sizes).sum())

    def errors(self) -> Errors:
        errors: Errors = {"frames": int(self.sums[0])}
        for quantity, (frames, count, absolute, square) in self._rows.items():
            if frames:
                errors[quantity] = {
                    "mae": float(MILLI * absolute / count),
                    "rmse": float(MILLI * (square / count) ** 0.5),
                    "unit": UNITS[quantity],
                    "frames": int(frames),
                }
        return errors


def measure_errors(predictions: Iterable[tuple[Frame, Prediction]]) -> Errors:
    total = ErrorSums()
    for frame, result in predictions:
        total.add(frame, result)
    return total.errors()


def format_table(errors_by_set: Mapping[str, Errors]) -> str:
    """One row per set, and an MAE and an RMSE column per quantity that any set has."""
    quantities = [name for name in UNITS if any(name in errors for errors in errors_by_set.values())]
    columns = [(name, measure) for name in quantities for measure in ("mae", "rmse")]
    headers = [f"{TITLES[name]}\n{UNITS[name]}\n{measure.upper()}" for name, measure in columns]
    rows = [
        [label, errors["frames"], *(errors.get(name, {}).get(measure) for name, measure in columns)]
        for label, errors in errors_by_set.items()
    ]
    return tabulate(rows, ["", "\n\nframes", *headers], floatfmt=".2f", missingval="-", disable_numparse=[0])


def figure(value: float | None, digits: int = 3) -> str:
    """At least so many significant digits, with no exponent for any usual error."""
    if value is None:
        return "–"
    if not 1e-4 <= abs(value) < 1e7:
        return f"{value:.2g}"
    return f"{value:.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}".replace("-", "−")
