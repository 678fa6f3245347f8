"""`learn`: checking its arguments, and opening the folder for its loop."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, get_args

from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from forcefield.analysis.crystal import Crystal
from forcefield.analysis.dynamics import TEMPERATURES
from forcefield.analysis.sampling import fills_its_cell
from forcefield.data.reading import Data
from forcefield.data.structure import frame_of
from forcefield.errors import InputError, as_path, refuse_unknown
from forcefield.integrations.ase import Calculator
from forcefield.integrations.calculators import Reference, as_calculator
from forcefield.learning import structures as starting
from forcefield.learning.exploration import Kind, Scope
from forcefield.learning.folder import LoopFolder
from forcefield.learning.loop import FEWEST_LABELS, Budget, Loop, Outcome
from forcefield.learning.reference import settings_of, suits_one_cell
from forcefield.learning.runs import Runs, either
from forcefield.model.device import chosen_device
from forcefield.model.settings import Preset
from forcefield.storage.locking import lock, unwritable
from forcefield.storage.schema import convert

logger = logging.getLogger(__name__)

FILES = "files"

_MOST_LABELS = 100_000
_MINUTES = 10.0
_ROUNDS, _ROUNDS_OF_FILES = 10, 5  # each of the second waits in a queue
_PRESSURES = (-20.0, 1000.0)  # GPa


def learn(
    structures: starting.Structures,
    reference: Reference,
    output: str | os.PathLike[str] = "runs/learn",
    temperature: float | Sequence[float] = 500,
    max_labels: int = 200,
    *,
    pressure: float | Sequence[float] | None = None,
    explore: Kind | Sequence[Kind] | None = None,
    max_atoms: int = 72,
    labels: Data | None = None,
    start_from: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    rounds: int | None = None,
    tolerance: float = 0.05,
    preset: Preset | None = None,
    model: Mapping[str, Any] | None = None,
    training: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str = "auto",
    **unknown: Any,
) -> Outcome:
    """Train a model for `structures` on the labels of a calculator, of a model, or of "files".

    `temperature` (K) and `pressure` (GPa) are one value or a range. It ends when no force in what it explores
    is uncertain by more than `tolerance` (eV/Å), or after `max_labels` calls of the `reference`. `minutes` is
    for exploring and training alone. The same call continues a loop. `model`, `training` and `data` are those
    sections of a training config.
    """
    refuse_unknown(unknown, learn)
    if not isinstance(output, str | os.PathLike) or not str(output):
        raise InputError(f"output must be the path of a folder, not {output!r:.80}.")
    runs = Runs({"model": model, "training": training, "data": data}, preset, labels, start_from, seed)
    is_files = isinstance(reference, str) and reference.lower() == FILES
    calculator = None if is_files else as_calculator(reference, device, runs.dispersion)
    if isinstance(calculator, Calculator):
        runs.dispersion = calculator.potential.dispersion
        if calculator.potential.is_pretrained:  # whose students exist to be fast
            runs.favour_speed()
    starts = starting.as_structures(structures, runs.data.options)
    folder, kinds = LoopFolder(as_path(output, "output").absolute()), _kinds(explore)
    crystals = {} if explore is None and folder.keeps_cells else _crystals(starts, calculator, explore)
    starting.check(starts, crystals, calculator, runs.shape)
    if "dynamics" not in kinds and len(crystals) < len(starts):
        raise InputError("explore must include dynamics, as not every structure is a crystal.")
    if pressure is not None and not any(fills_its_cell(frame_of(each, "a structure")) for each in starts):
        raise InputError("pressure must be left out, as no structure is periodic and without vacuum.")
    scope = Scope(
        starts,
        crystals,
        kinds,
        _range(temperature, "temperature", TEMPERATURES),
        None if pressure is None else _range(pressure, "pressure", _PRESSURES),
        convert(max_atoms, int, "max_atoms", (4, 10_000)),
    )
    minutes = either("minutes", minutes, {"minutes": runs.minutes}, "training.minutes")
    rounds = (_ROUNDS_OF_FILES if is_files else _ROUNDS) if rounds is None else rounds
    budget = Budget(
        convert(max_labels, int, "max_labels", (max(FEWEST_LABELS, 2 * len(starts)), _MOST_LABELS)),
        convert(_MINUTES if minutes is None else minutes, float, "minutes", (0.001, 1e6)),
        convert(rounds, int, "rounds", (1, 1000)),
        convert(tolerance, float, "tolerance", (0, math.inf)),
        str(chosen_device(device)),
    )
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(folder.path, error) from error
    with ExitStack() as stack:
        stack.callback(lock(folder.path).release)
        name = FILES if is_files else type(calculator).__name__
        identity = {"structures": starting.digest(starts), "reference": name, **runs.identity()}
        folder.open(identity, settings_of(calculator))
        runs.copy_earlier_labels(folder.path)
        return Loop(scope, calculator, budget, runs, folder).run()


def _range(value: Any, name: str, bounds: tuple[float, float]) -> tuple[float, float]:
    ends = [*value] if isinstance(value, list | tuple) else [value]
    if len(ends) not in (1, 2):
        raise InputError(f"{name} must be one value or a range of two, not {value!r:.80}.")
    low, *rest = sorted(convert(each, float, name, bounds) for each in ends)
    return low, max([low, *rest])


def _kinds(explore: Any) -> list[Kind]:
    given = get_args(Kind) if explore is None else explore if isinstance(explore, list | tuple) else [explore]
    if not given:
        raise InputError(f"explore must name some of {', '.join(get_args(Kind))}.")
    return [convert(each, Kind, "explore") for each in given]


def _crystals(structures: list[Atoms], reference: BaseCalculator | None, explore: Any) -> dict[int, Crystal]:
    """Those structures that are explored in cells of other sizes."""
    crystals = starting.crystals_among(structures, is_asked=explore is not None)
    wants_more = explore is not None and {*_kinds(explore)} != {"dynamics"}
    if crystals and (fault := suits_one_cell(reference)):
        if wants_more:
            raise InputError(
                f"{fault}. Give a density of k-points and no fixed counts, or explore dynamics alone."
            )
        logger.warning("%s, so only dynamics in the given cells are explored.", fault)
        return {}
    if wants_more and not crystals:
        logger.warning("No structure is a neutral, unconstrained crystal, so only dynamics are explored.")
    return crystals
