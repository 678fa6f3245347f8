"""What a run leaves in its folder: its state and its best model on the way, and the results at the end."""

import dataclasses
import datetime
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from forcefield.analysis.breakdown import Breakdown
from forcefield.analysis.metrics import Errors
from forcefield.data.batch import Graph, bounded_batches
from forcefield.data.dataset import Dataset
from forcefield.model.fitting.calibration import calibrate
from forcefield.model.fitting.references import ReferenceFit
from forcefield.model.fitting.wall import calibrated_repulsion, calibration_cost
from forcefield.model.potential import Potential
from forcefield.training.config import Config
from forcefield.training.datasets import Datasets
from forcefield.training.fine_tuning import newcomers
from forcefield.training.runtime import checkpoint
from forcefield.training.runtime.folder import RunFolder
from forcefield.training.runtime.log import Log
from forcefield.training.splits import Splits
from forcefield.training.trainer import Trainer
from forcefield.version import __version__
from ops.kernels.compiling import clock

_READING_COST = 300  # of a frame and its neighbours
_FIXED_SECONDS = 3.0  # for drawing the report, and for the command to exit


@dataclass
class Recorder:
    config: Config
    datasets: Datasets
    state: checkpoint.Checkpoint
    trainer: Trainer
    folder: RunFolder
    log: Log
    _has_config: bool = False
    _saved_loss: float | None = None

    def __post_init__(self) -> None:
        if self.folder.is_finished:  # it has the best model so far
            self._saved_loss = self.state.progress.best_loss

    def save(self) -> None:
        """The state goes first, so that a folder with any other file can be resumed."""
        progress = self.state.progress
        self.log.flush()
        checkpoint.FORMAT.write(self.folder.state, self.state.contents())
        if not self._has_config:
            self.folder.write_config(self.config.as_mapping())
            self._has_config = True
        if progress.best_epoch and progress.best_loss != self._saved_loss:
            with self.trainer.at_best_weights(), calibrated_repulsion(self.state.potential):
                self._save_model({}, self.folder.best_model)
            self._saved_loss = progress.best_loss
        self.folder.restore_modes()

    def finish(self, splits: Splits, references: ReferenceFit) -> dict[str, Errors]:
        from forcefield.analysis.report import report_page  # matplotlib takes a while to import

        potential, folder, datasets = self.state.potential, self.folder, self.datasets
        with self.trainer.at_best_weights(), calibrated_repulsion(potential):
            references.refit([*splits.sample, *splits.replay_sample], newcomers(potential, self.state.parent))
            calibrate(potential, [*splits.sample, *splits.replay_sample], splits.validation_subset)
            sets = {
                name: Breakdown(potential, potential.predict_prepared(graphs))
                for name, graphs in splits.reported.items()
            }
            errors = {name: each.total.errors() for name, each in sets.items()}
            page = report_page(
                *(str(folder.path), potential, sets, datasets.reports, self.config.as_mapping()),
                findings=datasets.findings,
                curves=self.log.curves(),
            )
            folder.finish(functools.partial(self._save_model, errors), page, errors)
        return errors

    def _save_model(self, errors: Mapping[str, Errors], path: Path) -> None:
        progress, training = self.state.progress, dataclasses.asdict(self.config.training)
        provenance: dict[str, Any] = {
            "software": {"forcefield-kit": __version__, "torch": str(torch.__version__)},
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "files": [source.short_name for source in self.config.data.train],
            "frames": len(self.datasets.train),
            "training": training | {"start_from": self.state.parent},
            "epochs": progress.epoch,
            "best_epoch": progress.best_epoch,
            "steps": progress.steps,
            "seconds": round(progress.seconds, 1),
        }
        self.state.potential.provenance, self.state.potential.errors = provenance, dict(errors)
        self.state.potential.save(path)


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
    cost += sum(map(_total_cost, splits.reported.values())) + calibration_cost(potential)
    return _FIXED_SECONDS + seconds_per_cost * cost


def _total_cost(graphs: Dataset[Graph]) -> int:
    """Estimated from a few, and with an allowance for reading them if they are on disk."""
    few = graphs.take(np.linspace(0, len(graphs) - 1, min(len(graphs), 100)).astype(int))
    return round(len(graphs) * np.mean([each.cost + _READING_COST * few.is_on_disk for each in few]))
