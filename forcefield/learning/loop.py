"""Active learning: explore, select, label and fine-tune, round after round."""

import hashlib
import itertools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from tqdm import tqdm

from forcefield.analysis.dynamics import TEMPERATURES, check_cell
from forcefield.data.frame import Frame
from forcefield.data.neighbors import find_neighbors
from forcefield.data.structure import electronic_state, frame_of
from forcefield.data.writing import write_frames
from forcefield.errors import InputError, RunError, TrainingError, as_path, located, refuse_unknown
from forcefield.integrations.ase import Calculator
from forcefield.learning.exploration import Explorer, placed, rattled
from forcefield.learning.folder import LoopFolder, Round
from forcefield.learning.labelling import labelled
from forcefield.learning.reference import check_state, settings_of
from forcefield.model.device import chosen_device
from forcefield.model.fitting.statistics import measure_statistics
from forcefield.model.loading import ModelLike, as_potential, info
from forcefield.model.long_range import electrostatics
from forcefield.model.potential import Potential
from forcefield.model.settings import MODEL_KEYS, Architecture, Preset, model_settings
from forcefield.storage.files import write_text
from forcefield.storage.locking import lock, unwritable
from forcefield.storage.schema import convert, section
from forcefield.storage.yamlfile import format_yaml
from forcefield.training import train

logger = logging.getLogger(__name__)

_ROUNDS = 10
_FEWEST_LABELS, _MOST_LABELS = 8, 100_000
_VALIDATING = 10  # one label in so many is never trained on
_EXPLORING, _TRAINING, _LAST_TRAINING = 0.3, 0.4, 0.3  # of the minutes; the first two over all rounds
_LEARNING_RATE = 0.05  # after the first round; the new frames are meant to change the model
_FAILURES_IN_A_ROW = 5


@dataclass(frozen=True)
class Outcome:
    model_path: Path
    labels_path: Path
    labels: int
    failures: int  # calls of the reference that gave no label
    is_confident: bool  # otherwise the calls are spent


@dataclass(frozen=True)
class _Settings:
    temperature: float
    max_labels: int
    minutes: float
    tolerance: float
    model: dict[str, Any]  # that section of a training config
    seed: int
    device: str


def learn(
    structures: Atoms | Iterable[Atoms],
    reference: BaseCalculator | ModelLike,
    output: str | os.PathLike[str] = "runs/learn",
    temperature: float = 500,
    max_labels: int = 200,
    *,
    minutes: float = 10,
    tolerance: float = 0.05,
    preset: Preset | None = None,
    model: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    **unknown: Any,
) -> Outcome:
    """Train a model for dynamics of `structures` at `temperature` (K), on a calculator's or a model's labels.

    It ends when no force in the model's own dynamics is uncertain by more than `tolerance` (eV/Å), or after
    `max_labels` calls of the `reference`. `minutes` is for exploring and training alone. The same call
    continues a loop that was interrupted. `model` is that section of a training config.
    """
    refuse_unknown(unknown, learn)
    if not isinstance(output, str | os.PathLike) or not str(output):
        raise InputError(f"output must be the path of a folder, not {output!r:.80}.")
    given = section(model, "model", MODEL_KEYS)
    reference = _as_calculator(reference, given.get("dispersion"), device)
    if isinstance(reference, Calculator) and given.get("dispersion") is None:
        given["dispersion"] = reference.potential.dispersion
    chosen = _model_section(preset, given)
    starts = _checked(structures, reference, model_settings(chosen).architecture or Architecture())
    settings = _Settings(
        convert(temperature, float, "temperature", TEMPERATURES),
        convert(max_labels, int, "max_labels", (max(_FEWEST_LABELS, 2 * len(starts)), _MOST_LABELS)),
        convert(minutes, float, "minutes", (0.001, 1e6)),
        convert(tolerance, float, "tolerance", (0, math.inf)),
        chosen,
        convert(seed, int, "seed", (0, 2**63 - 1)),
        str(chosen_device(device)),
    )
    folder = LoopFolder(as_path(output, "output").absolute())
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(folder.path, error) from error
    with ExitStack() as stack:
        stack.callback(lock(folder.path).release)
        identity = {
            "structures": _digest(starts),
            "reference": type(reference).__name__,
            "preset": chosen["preset"],
            "model": {key: value for key, value in chosen.items() if key not in ("preset", "backend")},
        }
        folder.open(identity, settings_of(reference))
        return _Loop(starts, reference, settings, folder).run()


def _as_calculator(reference: Any, dispersion: str | None, device: str) -> BaseCalculator:
    """A model gets the `dispersion` that its labels are said to include."""
    if isinstance(reference, str | os.PathLike | Potential):
        limit: Any = (
            "auto" if "force_uncertainty" in (potential := as_potential(reference)).properties else None
        )
        return Calculator(potential, device=device, max_uncertainty=limit, dispersion=dispersion)
    if not hasattr(reference, "get_forces") or isinstance(reference, type | Atoms):
        raise InputError(
            f"reference must be an ASE calculator, such as EMT(), or a model, not {reference!r:.80}."
        )
    return reference


def _model_section(preset: Preset | None, given: dict[str, Any]) -> dict[str, Any]:
    """The preset, and whatever differs from it."""
    if preset is not None and given.setdefault("preset", convert(preset, Preset, "preset")) != preset.lower():
        raise InputError(f"preset is {preset}, but model.preset is {given['preset']}. Leave one out.")
    whole = model_settings(given).as_mapping()
    usual = model_settings({"preset": whole["preset"]}).as_mapping()
    return {key: value for key, value in whole.items() if key == "preset" or value != usual[key]}


def _checked(
    structures: Atoms | Iterable[Atoms], reference: BaseCalculator, architecture: Architecture
) -> list[Atoms]:
    """Whatever training would refuse is refused before the reference is called."""
    is_one = isinstance(structures, Atoms) or not isinstance(structures, Iterable)
    given: list[Any] = [structures] if is_one else [*structures]
    if not given or not all(isinstance(each, Atoms) for each in given):
        raise InputError("structures must be ASE Atoms, or a list of them. Read a file with ase.io.read.")
    given, cutoff = [*map(_with_stated_spin, given, range(len(given)))], architecture.cutoff
    frames = [frame_of(atoms, f"structure {number}") for number, atoms in enumerate(given)]
    for frame in frames:
        with located(frame.origin):
            if not len(find_neighbors(frame.positions, frame.cell, frame.pbc, cutoff).senders):
                raise InputError(f"no two atoms are within {cutoff:g} Å.")
        check_cell(frame, cutoff)
        check_state(frame, reference)
        if isinstance(reference, Calculator):
            reference.potential.check_atoms(frame)
    measure_statistics(frames, frames, cutoff)
    for frame in frames if architecture.electrostatics else ():
        with located(frame.origin):
            electrostatics.check(frame, cutoff)
    return given


def _with_stated_spin(atoms: Atoms, number: int) -> Atoms:
    """A copy. A reference rounds even guessed moments to a molecule's spin, so the labels must say it."""
    atoms, frame = atoms.copy(), frame_of(atoms, f"structure {number}")
    spin = 1 + round(np.linalg.norm(atoms.get_initial_magnetic_moments().sum(axis=0)))
    is_possible = spin > 1 and spin % 2 == frame.lowest_spin % 2 and not atoms.pbc.any()
    if is_possible and electronic_state(atoms.info, frame.origin)[1] is None:
        atoms.info["spin"] = spin
    return atoms


def _digest(structures: list[Atoms]) -> str:
    """Stored folders depend on every byte of this."""
    digest = hashlib.sha256()
    for atoms in structures:
        frame, moments = frame_of(atoms, "a structure"), atoms.get_initial_magnetic_moments()
        state = [[frame.charge, frame.spin or 0], atoms.get_initial_charges(), moments]
        parts = [frame.numbers, frame.positions, frame.cell, frame.pbc, *state]
        digest.update(np.concatenate(parts, axis=None, dtype="<f8").tobytes())
    return digest.hexdigest()


class _Loop:
    def __init__(
        self, structures: list[Atoms], reference: BaseCalculator, settings: _Settings, folder: LoopFolder
    ) -> None:
        self._structures, self._reference = structures, reference
        self._settings, self._folder = settings, folder
        self._labels: list[Frame] = []
        self._failures = self._failures_in_a_row = self._models = 0
        self._trained: Round | None = None  # the latest round with a model
        self._failed: Round | None = None  # the latest to be trained, if its model is worse than none

    @property
    def _calls_left(self) -> int:
        return self._settings.max_labels - len(self._labels) - self._failures

    @property
    def _unlabelled(self) -> list[int]:
        """The numbers of the structures that have no label yet."""
        return sorted({*range(len(self._structures))} - {each.info["structure"] for each in self._labels})

    def run(self) -> Outcome:
        for number in itertools.count():
            this = self._folder.round(number)
            is_new, is_confident = not (this.has_chosen or this.is_labelled), False
            if is_new and self._calls_left <= 0:
                break
            if is_new and (chosen := self._choose(number)):
                this.choose(chosen)
            elif is_new:
                is_confident = True
                if self._trained and not self._trained.has_chosen:  # it has had its long training
                    break
            self._labels += this.labels()
            self._failures += len(this.failures())
            if this.has_chosen and not this.is_labelled:
                self._label(this)
            if len(self._labels) >= max(_FEWEST_LABELS, len(self._structures) + 1) and not self._unlabelled:
                self._train(this, is_last=not this.has_chosen or self._calls_left <= 0)
            if is_confident:
                break
        return self._outcome(is_confident)

    def _choose(self, number: int) -> list[Frame]:
        settings, rng = self._settings, np.random.default_rng([self._settings.seed, number])
        count = min(math.ceil(settings.max_labels / _ROUNDS), self._calls_left)
        if self._trained is None:
            count = max(count, _FEWEST_LABELS - len(self._labels), 2 * len(self._structures))
            return rattled(self._structures, min(count, self._calls_left), rng, self._unlabelled)
        explorer = Explorer(self._structures, self._labels, settings.temperature, rng, settings.device)
        # The first model's uncertainty rests on a frame or two, so it is not believed.
        tolerance = settings.tolerance if self._models > 1 else 0.0
        seconds = 60 * settings.minutes * _EXPLORING / _ROUNDS
        return explorer.choose(self._trained.model, count, tolerance, seconds)

    def _label(self, this: Round) -> None:
        waiting = [*this.waiting()][: max(self._calls_left, 0)]
        for number, frame in tqdm(waiting, desc="Labelling", delay=2, leave=False, disable=None):
            try:
                label = labelled(frame, placed(self._structures, frame), self._reference)
            except Exception as error:  # a quantum code may raise anything
                reason = f"{type(error).__name__}: {error}"[:1000]
                path = this.add_failure(number, frame, reason)
                self._failures += 1
                self._failures_in_a_row += 1
                logger.warning("The reference failed on %s, which is skipped. %s", path, reason)
                if self._failures_in_a_row == _FAILURES_IN_A_ROW:
                    raise RunError(
                        f"The reference has failed {_FAILURES_IN_A_ROW} times in a row, last with {reason}. "
                        "Mend it, and make the same call to go on."
                    ) from error
            else:
                this.add_label(number, label)
                self._labels.append(label)
                self._failures_in_a_row = 0
        if self._labels:
            write_frames(self._folder.labels, self._labels)

    def _train(self, this: Round, is_last: bool) -> None:
        if not this.is_labelled:
            fraction = _LAST_TRAINING if is_last else _TRAINING / _ROUNDS
            self._write_config(this, self._settings.minutes * fraction)
        if not this.is_trained:
            with _only(logging.WARNING if is_last else logging.ERROR):
                has_state = (this.run / "state.safetensors").exists()
                changes = {"device": self._settings.device}
                try:
                    errors = train(this.config, changes, resume=has_state, overwrite=not has_state).errors
                except TrainingError as error:  # the next round may mend it
                    logger.warning(
                        "%s: training has failed. See %s.", this.path.name, error.outcome.report_path
                    )
                    errors = error.outcome.errors
            message = "%s: %d labels, and a validation force RMSE of %.3g meV/Å."
            logger.info(message, this.path.name, len(self._labels), errors["validation"]["forces"]["rmse"])
        self._failed = this if info(this.model)["provenance"].get("verdict") == "failed" else None
        if not (self._failed and self._trained):  # the loop goes on from the model before
            self._folder.publish(this.model)
            self._trained, self._models = this, self._models + 1

    def _write_config(self, this: Round, minutes: float) -> None:
        train: list[Frame] = []
        validation: list[Frame] = []
        for count, frame in enumerate(self._labels):
            is_due = _VALIDATING * len(validation) < count
            can_spare = is_due and any(each.info["structure"] == frame.info["structure"] for each in train)
            (validation if can_spare else train).append(frame)
        write_frames(this.path / "validation.xyz", validation)
        write_frames(this.path / "train.xyz", train)
        training: dict[str, Any] = {"minutes": max(minutes, 0.001), "seed": self._settings.seed}
        if self._trained:
            parent = Path("..", self._trained.model.relative_to(self._folder.path))
            training |= {"start_from": parent.as_posix(), "learning_rate": _LEARNING_RATE}
        # The frames are outliers on purpose, and ASE has settled their units.
        data = {"train": "train.xyz", "validation": "validation.xyz", "on_error": "ignore"}
        config = {"data": data, "model": self._settings.model, "training": training, "output": this.run.name}
        write_text(this.config, format_yaml(config))

    def _outcome(self, is_confident: bool) -> Outcome:
        if self._trained is None:
            raise RunError(
                f"Only {len(self._labels)} of {self._settings.max_labels} calls gave a label, and a model "
                f"needs {_FEWEST_LABELS}, with one of each structure. Raise max_labels, and make the same "
                "call to go on."
            )
        if self._failed:
            raise RunError(
                f"The last training has failed: see {self._failed.run / 'report.html'}. The labels are kept "
                f"in {self._folder.labels}, and the model is that of {self._trained.path.name}. Raise "
                "minutes and max_labels, and make the same call to go on."
            )
        if self._failures:
            logger.warning("%d calls of the reference failed. See round-*/failed-*.xyz.", self._failures)
        paths = self._folder.model, self._folder.labels
        return Outcome(*paths, len(self._labels), self._failures, is_confident)


@contextmanager
def _only(level: int) -> Iterator[None]:
    """Of training's messages. Each round would repeat them, and its report has the findings."""
    training = logging.getLogger("forcefield.training"), logging.getLogger("forcefield.data")
    with ExitStack() as stack:
        for each in training:
            stack.callback(each.setLevel, each.level)
            each.setLevel(level)
        yield
