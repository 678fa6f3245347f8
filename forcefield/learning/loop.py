"""Active learning: explore, select, label and fine-tune, round after round."""

import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase.calculators.calculator import BaseCalculator
from tqdm import tqdm

from forcefield.analysis.materials import MOST_COMPARED, compare
from forcefield.data.frame import Frame
from forcefield.data.writing import write_frames
from forcefield.errors import RunError, TrainingError
from forcefield.integrations.calculators import as_calculator, is_cheap
from forcefield.learning.exploration import Explorer, Scope, placed
from forcefield.learning.folder import LoopFolder, Round
from forcefield.learning.jobs import Matcher, update_job
from forcefield.learning.labelling import labelled, with_state
from forcefield.learning.runs import Runs
from forcefield.model.loading import info
from forcefield.storage.files import write_text
from forcefield.training import train

logger = logging.getLogger(__name__)

FEWEST_LABELS = 8

_EXPLORING, _TRAINING, _LAST_TRAINING = 0.3, 0.4, 0.3  # of the minutes; the first two over all rounds
_FAILURES_IN_A_ROW = 5


@dataclass(frozen=True)
class Outcome:
    model_path: Path  # which does not exist while the first jobs wait
    labels_path: Path
    labels: int
    failures: int  # calls of the reference that gave no label
    is_confident: bool  # otherwise the calls are spent, or jobs wait
    jobs: tuple[Path, ...] = ()  # the structures whose outputs the loop waits for
    properties_path: Path | None = None  # the page that compares them with the reference's


class Budget(NamedTuple):
    max_labels: int
    minutes: float
    rounds: int
    tolerance: float  # eV/Å
    device: str


class Loop:
    """Without a `reference`, the labels come from files."""

    def __init__(
        self, scope: Scope, reference: BaseCalculator | None, budget: Budget, runs: Runs, folder: LoopFolder
    ) -> None:
        self._scope, self._reference, self._budget = scope, reference, budget
        self._runs, self._folder = runs, folder
        self._labels: list[Frame] = []
        self._failures = self._failures_in_a_row = self._models = 0
        self._trained: Round | None = None  # the latest round with a model
        self._failed: Round | None = None  # the latest to be trained, if its model is worse than none

    @property
    def _calls_left(self) -> int:
        return self._budget.max_labels - len(self._labels) - self._failures

    @property
    def _unlabelled(self) -> list[int]:
        """The numbers of the structures that have no label yet."""
        return sorted(
            {*range(len(self._scope.structures))} - {each.info["structure"] for each in self._labels}
        )

    def run(self) -> Outcome:
        if self._reference is None:
            self._collect()
        layout = "{percentage:3.0f}%|{bar}| {n}/{total} labels, {elapsed}{postfix}"
        with tqdm(total=self._budget.max_labels, bar_format=layout, delay=1) as self._bar:
            is_confident, waiting = self._rounds()
        outcome = Outcome(
            self._folder.model, self._folder.labels, len(self._labels), self._failures, is_confident
        )
        if self._reference is None and (jobs := self._hand_out(waiting)):
            return replace(outcome, jobs=jobs)
        self._check_end()
        return replace(outcome, properties_path=self._compare())

    def _rounds(self) -> tuple[bool, list[str]]:
        """Gives whether the model is confident, and the names of the jobs that it waits for."""
        for number in itertools.count():
            this = self._folder.round(number)
            is_new, is_confident = not (this.has_chosen or this.is_labelled or this.labels()), False
            if is_new and self._calls_left <= 0:
                break
            if is_new and (chosen := self._choose(this)):
                this.choose(chosen)
            elif is_new:
                is_confident = True
                if self._trained and not self._trained.has_chosen:  # it has had its long training
                    break
            self._labels += this.labels()
            self._failures += len(this.failures())
            if this.has_chosen and not this.is_labelled and (waiting := self._label(this)):
                return False, waiting
            fewest = max(FEWEST_LABELS, len(self._scope.structures) + 1)
            if len(self._labels) >= fewest and not self._unlabelled:
                self._train(this, is_last=not this.has_chosen or self._calls_left <= 0)
            if is_confident:
                break
        return is_confident, []

    def _show(self, this: Round, activity: str) -> None:
        self._bar.set_postfix_str(f"round {this.number}: {activity}", refresh=False)
        self._bar.update(len(self._labels) + self._failures - self._bar.n)

    def _choose(self, this: Round) -> list[Frame]:
        self._show(this, "exploring")
        budget, rng = self._budget, np.random.default_rng([self._runs.seed, this.number])
        count = min(math.ceil(budget.max_labels / budget.rounds), self._calls_left)
        explorer = Explorer(self._scope, self._labels, rng)
        if self._trained is None:
            count = max(count, FEWEST_LABELS - len(self._labels), 2 * len(self._scope.structures))
            return explorer.rattled(min(count, self._calls_left), self._unlabelled)
        # The first model's uncertainty rests on a frame or two, so it is not believed.
        tolerance = budget.tolerance if self._models > 1 else 0.0
        seconds = 60 * budget.minutes * _EXPLORING / budget.rounds
        return explorer.choose(self._trained.model, count, tolerance, seconds, budget.device)

    def _label(self, this: Round) -> list[str]:
        """Gives the names of the jobs to wait for. With half of its results, a round goes on."""
        waiting = [*this.waiting()][: max(self._calls_left, 0)]
        if self._reference is None and 2 * len(waiting) > len(this.chosen()):
            return [this.job(number) for number, _ in waiting]
        for number, frame in waiting:
            self._show(this, "labelling")
            if self._reference is None:
                this.add_failure(number, frame, "no output")
                self._failures += 1
                logger.warning(
                    "%s has no usable output. One that comes later still counts.", this.job(number)
                )
            else:
                self._ask(this, number, frame, self._reference)
        self._write_labels()
        return []

    def _write_labels(self) -> None:
        if self._labels:
            write_frames(self._folder.labels, self._labels)

    def _ask(self, this: Round, number: int, frame: Frame, reference: BaseCalculator) -> None:
        try:
            label = labelled(frame, placed(self._scope.structures, frame), reference)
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

    def _collect(self) -> None:
        self._folder.results.mkdir(exist_ok=True)
        jobs = self._folder.jobs_so_far()
        matcher = Matcher({name: frame for name, (*_, frame) in jobs.items()}, self._runs.data.options)
        with _quiet():
            for name, label in matcher.labels_in(self._folder.results).items():
                self._folder.add_result(*jobs[name][:2], label)

    def _hand_out(self, waiting: list[str]) -> tuple[Path, ...]:
        self._write_labels()
        paths = {}
        for name, (this, number, frame) in self._folder.jobs_so_far().items():
            atoms = with_state(frame, placed(self._scope.structures, frame))
            paths[name] = self._folder.jobs / f"{name}.xyz"
            update_job(paths[name], atoms, name in waiting, is_done=bool(this.stored_label(number)))
        return tuple(paths[name] for name in waiting)

    def _train(self, this: Round, is_last: bool) -> None:
        self._show(this, "training")
        if not this.is_labelled:
            if self._reference is None:
                self._runs.check_outputs(self._folder.labels)
            if not self._trained:
                self._runs.check_offset(self._folder.labels)
            minutes = self._budget.minutes * (_LAST_TRAINING if is_last else _TRAINING / self._budget.rounds)
            parent = Path("..", self._trained.model.relative_to(self._folder.path)) if self._trained else None
            self._runs.write_config(this.config, self._labels, minutes, parent)
        if not this.is_trained:
            with _quiet():
                has_state = (this.run / "state.safetensors").exists()
                changes = {"device": self._budget.device}
                try:
                    errors = train(this.config, changes, resume=has_state, overwrite=not has_state).errors
                except TrainingError as error:  # the next round may mend it
                    logger.warning(
                        "%s: training has failed. See %s.", this.path.name, error.outcome.report_path
                    )
                    errors = error.outcome.errors
            message = "%s: %d labels, and a validation force RMSE of %.3g meV/Å."
            error_of = errors.get("validation", errors["train"])["forces"]["rmse"]
            logger.info(message, this.path.name, len(self._labels), error_of)
        self._failed = this if info(this.model)["provenance"].get("verdict") == "failed" else None
        if not (self._failed and self._trained):  # the loop goes on from the model before
            self._folder.publish(this.model)
            self._trained, self._models = this, self._models + 1

    def _check_end(self) -> None:
        if self._trained is None:
            raise RunError(
                f"Only {len(self._labels)} of {self._budget.max_labels} calls gave a label, and a model "
                f"needs {FEWEST_LABELS}, with one of each structure. Raise max_labels, and make the same "
                "call to go on."
            )
        if self._failed:
            raise RunError(
                f"The last training has failed: see {self._failed.run / 'report.html'}. The labels are kept "
                f"in {self._folder.labels}, and the model is that of {self._trained.path.name}. Raise "
                "minutes and max_labels, and make the same call to go on."
            )
        if info(self._trained.model)["provenance"].get("verdict") not in ("learned", "rough", None):
            message = "The model has learned little: see %s. Raise minutes and max_labels, and go on."
            logger.warning(message, self._trained.run / "report.html")
        if self._failures:
            logger.warning("%d calls of the reference failed. See round-*/failed-*.xyz.", self._failures)

    def _compare(self) -> Path | None:
        """Where that is cheap, and the model was meant to learn more of a crystal than its dynamics."""
        crystals, page = [*self._scope.crystals.values()][:MOST_COMPARED], self._folder.properties
        is_meant = crystals and {*self._scope.kinds} != {"dynamics"}
        if not (is_meant and self._trained and self._reference and is_cheap(self._reference)):
            return None
        if not (page.exists() and page.stat().st_mtime >= self._trained.model.stat().st_mtime):
            from forcefield.analysis.report import properties_page  # matplotlib takes a while to import

            model = as_calculator(self._folder.model, self._budget.device)
            comparisons = [compare(each, model, self._reference) for each in crystals]
            logger.info("\n%s\n", "\n\n".join(map(str, comparisons)))
            write_text(page, properties_page(self._folder.path.name, comparisons))
        return page


@contextmanager
def _quiet() -> Iterator[None]:
    """Without the messages of training and reading. Each round would repeat them, and its report has them."""
    training = logging.getLogger("forcefield.training"), logging.getLogger("forcefield.data")
    with ExitStack() as stack:
        for each in training:
            stack.callback(each.setLevel, each.level)
            each.setLevel(logging.ERROR)
        yield
