"""What a run leaves in its folder: its checkpoint and best model on the way, and the results at the end."""

import dataclasses
import datetime
import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from forcefield.analysis.breakdown import Breakdown
from forcefield.analysis.metrics import Errors
from forcefield.analysis.verdict import History, Verdict, judge_run
from forcefield.data.batch import Graph, bounded_batches
from forcefield.data.dataset import Dataset
from forcefield.model.fitting.calibration import calibrate
from forcefield.model.potential import Potential
from forcefield.training.runtime.checkpoint import FORMAT
from forcefield.training.runtime.folder import RunFolder
from forcefield.training.runtime.log import Log
from forcefield.training.settings import DEFAULT_LEARNING_RATES
from forcefield.training.setup import Setup
from forcefield.training.splits import Splits
from forcefield.training.trainer import Trainer
from forcefield.version import __version__
from ops.kernels.compiling import clock

_READING_COST = 300  # of a frame and its neighbours
_FIXED_SECONDS = 3.0  # for drawing the report, and for the command to exit


class Recorder:
    def __init__(self, setup: Setup, trainer: Trainer, folder: RunFolder, log: Log) -> None:
        self._setup, self._trainer, self._folder, self._log = setup, trainer, folder, log
        self._potential, self._progress = setup.checkpoint.potential, setup.checkpoint.progress
        self._saved_loss = self._progress.best_loss if folder.is_finished else None  # of the folder's model
        self._has_config = False

    def save(self) -> None:
        """The checkpoint goes first, so that a folder with any other file can be resumed."""
        self._log.flush()
        FORMAT.write(self._folder.checkpoint, self._setup.checkpoint.contents())
        if not self._has_config:
            self._folder.write_config(self._setup.config.as_mapping())
            self._has_config = True
        if self._progress.best_epoch and self._progress.best_loss != self._saved_loss:
            with self._trainer.at_best_weights():
                self._save_model({}, self._folder.best_model)
            self._saved_loss = self._progress.best_loss
        self._folder.restore_modes()

    def finish(self) -> tuple[dict[str, Errors], Verdict]:
        from forcefield.analysis.report import report_page  # matplotlib takes a while to import

        potential, setup, splits = self._potential, self._setup, self._setup.splits
        sample = [*splits.sample, *splits.replay_sample]
        with self._trainer.at_best_weights():
            setup.references.refit(sample, setup.checkpoint.is_new)
            calibrate(potential, sample, splits.validation_subset)
            results = {name: potential.predict_prepared(graphs) for name, graphs in splits.reported.items()}
            sets = {name: Breakdown(potential, each) for name, each in results.items()}
            errors = {name: each.total.errors() for name, each in sets.items()}
            verdict = judge_run(sets, self._history())
            page = report_page(
                *(str(self._folder.path), potential, sets, verdict),
                audits=setup.datasets.reports,
                settings=setup.config.as_mapping(),
                findings=setup.datasets.findings,
                curves=self._log.curves(),
            )
            save = functools.partial(self._save_model, errors, verdict=verdict.grade)
            self._folder.finish(save, page, errors, has_failed=verdict.grade == "failed")
        return errors, verdict

    def _history(self) -> History:
        config, datasets, at = self._setup.config, self._setup.datasets, self._progress
        findings = [*datasets.findings, *(each for report in datasets.reports for each in report.findings)]
        return History(
            labels=[name for name, weight in config.training.loss_weights.items() if weight],
            steps=at.steps,
            rate=config.training.peak_rate / DEFAULT_LEARNING_RATES[config.training.optimizer],
            loss_ratio=at.best_loss / at.first_loss if at.best_loss and at.first_loss else 1.0,
            is_fine_tuned=self._setup.checkpoint.parent is not None,
            is_own=self._potential.own_network is not None,
            has_validation=bool(datasets.validation),
            has_priors=bool(self._potential.architecture) and not self._potential.is_without_priors,
            ignores_errors=config.data.on_error == "ignore"
            and any(each.severity == "error" for each in findings),
        )

    def _save_model(self, errors: Mapping[str, Errors], path: Path, verdict: str | None = None) -> None:
        setup, progress = self._setup, self._progress
        self._potential.errors = dict(errors)
        self._potential.provenance = {
            "software": {"forcefield-kit": __version__, "torch": str(torch.__version__)},
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "files": [source.short_name for source in setup.config.data.train],
            "frames": len(setup.datasets.train),
            "training": dataclasses.asdict(setup.config.training) | {"start_from": setup.checkpoint.parent},
            "epochs": progress.epoch,
            "best_epoch": progress.best_epoch,
            "steps": progress.steps,
            "seconds": round(progress.seconds, 1),
            "verdict": verdict,
        }
        self._potential.save(path)


def closing_seconds(potential: Potential, splits: Splits) -> float:
    """For the last validation and `Recorder.finish`, from the time of a typical batch."""
    sample, durations = next(bounded_batches(splits.sample)), []
    for _ in range(3):  # the first may compile
        began = clock()
        Breakdown(potential, potential.predict_prepared(sample))
        durations.append(clock() - began)
    seconds_per_cost = min(durations) / sum(each.cost for each in sample)
    # Validation and the refit make one pass over these, and the uncertainty another.
    cost = 2 * sum(each.cost for each in [*splits.validation_subset, *splits.sample, *splits.replay_sample])
    cost += sum(map(_total_cost, splits.reported.values()))
    return _FIXED_SECONDS + seconds_per_cost * cost


def _total_cost(graphs: Dataset[Graph]) -> int:
    """Estimated from a few, and with an allowance for reading them if they are on disk."""
    few = graphs.take(np.linspace(0, len(graphs) - 1, min(len(graphs), 100)).astype(int))
    return round(len(graphs) * np.mean([each.cost + _READING_COST * few.is_on_disk for each in few]))
