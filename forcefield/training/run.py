"""One training run, from the files in a config to the files in its folder."""

import dataclasses
import datetime
import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from forcefield import modelfile
from forcefield.analysis.metrics import Errors, measure_errors
from forcefield.data.frame import Frame
from forcefield.data.selection import Selection
from forcefield.model.settings import PRESETS, ModelSettings
from forcefield.training.config import Config
from forcefield.training.cores import Cores, available_cores
from forcefield.training.cutoff import suitable_cutoff
from forcefield.training.datasets import Datasets, load_datasets
from forcefield.training.folder import Outcome, RunFolder
from forcefield.training.loop import Trainer
from forcefield.training.preparation import bounded_sample, prepare
from forcefield.training.references import References
from forcefield.training.settings import TrainingSettings
from forcefield.training.wall import calibrated_repulsion
from forcefield.version import __version__

logger = logging.getLogger(__name__)

_ATOMS_PER_BATCH = 64
_DECAY_PER_EPOCH = 0.004  # of the weights at the peak rate, so it acts only on runs long enough to overfit
_SHORTEST_EPOCH = 50  # steps, for that rule
_MOST_THREADS = 8  # a batch of the usual size has no work for more


def run(config: Config, folder: RunFolder, started: float) -> Outcome:
    """`started` is when the command began, by `time.monotonic`."""
    rng = np.random.default_rng(config.training.seed)
    datasets = load_datasets(config.data, rng)
    sample = bounded_sample(datasets.train, rng)
    config = dataclasses.replace(
        config,
        training=_resolved(config.training, sample, len(datasets.train)),
        model=_fitted(config.model, datasets.train),
    )
    assert config.training.threads is not None
    with Cores(config.training.threads) as cores, torch.enable_grad():
        potential, task = prepare(config, datasets, sample)
        references = References(potential, datasets.isolated_atoms, config.data.reference_energies)
        references.start(task.sample, config.data.on_error)
        trainer = Trainer(potential, task, config.training, cores, rng, started)
        folder.start(config.as_mapping())

        def save(errors: dict[str, Errors]) -> None:
            modelfile.save(potential, folder.model, _provenance(config, datasets, trainer, started), errors)

        def save_unfinished() -> None:
            with calibrated_repulsion(potential):
                save({})

        trainer.fit(folder, save_unfinished)
        with calibrated_repulsion(potential):
            references.refit(task.sample)
            errors = {
                name: measure_errors(potential.predict_prepared(each)) for name, each in task.reported.items()
            }
            save(errors)
    budget, elapsed = 60 * (config.training.minutes or math.inf), time.monotonic() - started
    if elapsed > 1.1 * budget or (config.training.minutes and trainer.seconds < budget / 2):
        logger.warning(
            "Only %.0f of %.0f s went to training, and the rest to reading, compiling and evaluating. "
            "Raise training.minutes.",
            *(trainer.seconds, elapsed),
        )
    return folder.finish(errors)


def _fitted(model: ModelSettings, frames: Selection[Frame]) -> ModelSettings:
    if not model.cutoff_is_open:
        return model
    return model.with_cutoff(
        suitable_cutoff(frames, model.architecture.cutoff, PRESETS[model.preset].neighbors)
    )


def _resolved(settings: TrainingSettings, sample: Sequence[Frame], frames: int) -> TrainingSettings:
    """Fill in what the config leaves to a rule."""
    atoms = np.mean([len(frame.numbers) for frame in sample])
    batch_size = min(settings.batch_size or max(round(_ATOMS_PER_BATCH / atoms), 1), frames)
    decay = settings.weight_decay
    if decay is None:
        per_step = _DECAY_PER_EPOCH * batch_size / max(frames, _SHORTEST_EPOCH * batch_size)
        decay = min(float(f"{per_step / settings.peak_rate:.2g}"), 1.0)
    threads = settings.threads or min(available_cores(), _MOST_THREADS)
    return dataclasses.replace(settings, batch_size=batch_size, weight_decay=decay, threads=threads)


def _provenance(config: Config, datasets: Datasets, trainer: Trainer, started: float) -> dict[str, Any]:
    return {
        "software": {"forcefield-kit": __version__, "torch": str(torch.__version__)},
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "files": [source.path.name for source in config.data.train],
        "frames": len(datasets.train),
        "training": dataclasses.asdict(config.training),
        "epochs": trainer.epochs,
        "best_epoch": trainer.best_epoch,
        "steps": trainer.steps,
        "seconds": round(time.monotonic() - started, 1),
    }
