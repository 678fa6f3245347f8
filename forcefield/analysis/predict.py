"""A model's predictions for many structures, as ASE's atoms or as a file."""

import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_properties
from ase.calculators.singlepoint import SinglePointCalculator
from ase.stress import full_3x3_to_voigt_6_stress
from tqdm import tqdm

from forcefield.analysis.inputs import Inputs
from forcefield.data.frame import Frame
from forcefield.data.properties import FIELDS, OTHER_LABELS, PROPERTIES, Prediction
from forcefield.data.reading import Data
from forcefield.data.writing import check_xyz_output, write_predictions
from forcefield.errors import as_path
from forcefield.model.guard import MaxUncertainty, checked_limit, shares_of_limit
from forcefield.model.loading import ModelLike, as_potential
from forcefield.storage.schema import convert

logger = logging.getLogger(__name__)


def predict(
    model: ModelLike,
    data: Data,
    output: str | os.PathLike[str] | None = None,
    *,
    uncertainty: bool | None = None,
    max_uncertainty: MaxUncertainty = "auto",
    relative_energies: bool = False,
    dispersion: str | None = None,
    device: str = "auto",
    **options: Any,
) -> list[Atoms] | None:
    """New atoms without constraints, whose calculators hold the predictions. Frames are evaluated in batches.

    Their own labels become `REF_energy`, `REF_forces` and so on. They get the model's uncertainties, which
    `uncertainty` may require or leave out, and `too_uncertain` says whether a calculator with that
    `max_uncertainty` would stop. An energy that the training data fix only up to a constant is left out,
    unless `relative_energies`. With `output`, the frames are streamed to that extended XYZ file instead, or
    for "-" to standard output. `dispersion` is as for a `Calculator`, and the `options` as for `data.read`.
    """
    inputs, path = Inputs(predict, model, data, options), None
    if output is not None and output != "-":
        check_xyz_output(path := as_path(output, "output"), inputs.paths)
    asked = convert(uncertainty, bool | None, "uncertainty")
    is_relative = convert(relative_energies, bool, "relative_energies")
    potential = as_potential(model, device=device, dispersion=dispersion)
    limit = None if asked is False else checked_limit(potential, max_uncertainty)
    wanted = "force_uncertainty" in potential.properties if asked is None else asked
    found = _noting_gaps(potential.predict(inputs.frames(), wanted, is_relative))
    found = found if limit is None else _marked(found, limit)
    # A bar would be torn apart by frames printed to the same terminal.
    with tqdm(found, unit=" frames", delay=2, disable=output == "-" or None) as results:
        if output is None:
            return [_as_atoms(*each) for each in results]
        write_predictions(path, results)
    if path:
        logger.info("Wrote %s", path)
    return None


def _marked(
    results: Iterable[tuple[Frame, Prediction]], limit: float | Literal["auto"]
) -> Iterator[tuple[Frame, Prediction]]:
    first, count, total = "", 0, 0
    for frame, result in results:
        shares = shares_of_limit(result.force_uncertainty, result.auto_limits if limit == "auto" else limit)
        result.too_uncertain, total = bool(shares.max() > 1), total + 1
        if result.too_uncertain:
            first, count = first or frame.origin, count + 1
        yield frame, result
    if count:
        logger.warning(
            f"{count} of {total} frame(s) are marked too_uncertain, and a simulation would stop there. The "
            f"first is {first}. Label such frames with your reference method, and train on them."
        )


def _noting_gaps(results: Iterable[tuple[Frame, Prediction]]) -> Iterator[tuple[Frame, Prediction]]:
    first, count = "", 0
    for frame, result in results:
        if result.energy is None:
            first, count = first or frame.origin, count + 1
        yield frame, result
    if count:
        logger.warning(
            f"{first} is the first of {count} frame(s) that get no energy, as the training data fix it only "
            "up to a constant for their composition. relative_energies (--relative-energies) gives it anyway."
        )


def _as_atoms(frame: Frame, result: Prediction) -> Atoms:
    atoms, results = frame.to_atoms(), {}
    _rename(atoms.arrays, "move_mask")  # which ASE would read back as a constraint that zeroes forces
    _rename(atoms.info, "free_energy")
    for name, row in PROPERTIES.items():
        entries, reference = atoms.arrays if row.per_atom else atoms.info, f"REF_{name}"
        for key in [each for each in entries if each.lower() in (name, *row.keys)]:
            _rename(entries, key, reference if row in OTHER_LABELS else None)
        if name in FIELDS:
            _rename(entries, reference)
            if (label := frame.label(name)) is not None:
                entries[reference] = np.array(label) if row.shape else label
        if (value := getattr(result, name)) is not None and name in all_properties:
            results[name] = full_3x3_to_voigt_6_stress(value) if name == "stress" else value
        elif value is not None and row.is_written:
            entries[name] = value
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def _rename(entries: dict[str, Any], key: str, name: str | None = None) -> None:
    """To `name`, or with "input_" in front until the name is free."""
    if key in entries:
        name = name or key
        while name in entries:
            name = f"input_{name}"
        entries[name] = entries.pop(key)
