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
from forcefield.errors import located
from forcefield.graph import Example, Graph, bounded_batches
from forcefield.model.settings import PRESETS, ModelSettings
from forcefield.neighbors import find_neighbors
from forcefield.potential import Potential
from forcefield.training.config import Config
from forcefield.training.cores import Cores, available_cores
from forcefield.training.cutoff import suitable_cutoff
from forcefield.training.datasets import Datasets, load_datasets
from forcefield.training.folder import Outcome, RunFolder
from forcefield.training.loop import Task, Trainer
from forcefield.training.references import References
from forcefield.training.settings import TrainingSettings
from forcefield.training.survey import survey
from forcefield.training.wall import calibrated_repulsion
from forcefield.version import __version__

logger = logging.getLogger(__name__)

_ATOMS_PER_BATCH = 64
_DECAY_PER_EPOCH = 0.004  # of the weights at the peak rate, so it acts only on runs long enough to overfit
_SHORTEST_EPOCH = 50  # steps, for that rule
_MOST_THREADS = 8  # a batch of the usual size has no work for more
_CLOSING_FRAMES = 1000  # of the training set, for the last fit of the offsets and the table's first row


def run(config: Config, folder: RunFolder, started: float) -> Outcome:
    """`started` is when the command began, by `time.monotonic`."""
    rng = np.random.default_rng(config.training.seed)
    datasets = load_datasets(config.data, rng)
    config = dataclasses.replace(config, training=_resolved(config.training, datasets.train))
    config = dataclasses.replace(config, model=_fitted(config.model, datasets.train))
    assert config.training.threads is not None
    with Cores(config.training.threads) as cores, torch.enable_grad():
        potential, task = _prepare(config, datasets, rng)
        references = References(potential, datasets.isolated_atoms, config.data.reference_energies)
        references.start(task.train, config.data.on_error)
        trainer = Trainer(potential, task, config.training, cores, rng, started)
        folder.start(config.as_mapping())

        def save(errors: dict[str, Errors]) -> None:
            modelfile.save(potential, folder.model, _provenance(config, datasets, trainer, started), errors)

        def save_unfinished() -> None:
            with calibrated_repulsion(potential):
                save({})

        trainer.fit(folder, save_unfinished)
        with calibrated_repulsion(potential):
            references.refit(task.reported["train"])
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


def _fitted(model: ModelSettings, frames: Sequence[Frame]) -> ModelSettings:
    if not model.cutoff_is_open:
        return model
    return model.with_cutoff(
        suitable_cutoff(frames, model.architecture.cutoff, PRESETS[model.preset].neighbors)
    )


def _resolved(settings: TrainingSettings, frames: Sequence[Frame]) -> TrainingSettings:
    """Fill in what the config leaves to a rule."""
    atoms = np.mean([len(frame.numbers) for frame in frames])
    batch_size = min(settings.batch_size or max(round(_ATOMS_PER_BATCH / atoms), 1), len(frames))
    decay = settings.weight_decay
    if decay is None:
        per_step = _DECAY_PER_EPOCH * batch_size / max(len(frames), _SHORTEST_EPOCH * batch_size)
        decay = min(float(f"{per_step / settings.peak_rate:.2g}"), 1.0)
    threads = settings.threads or min(available_cores(), _MOST_THREADS)
    return dataclasses.replace(settings, batch_size=batch_size, weight_decay=decay, threads=threads)


def _prepare(config: Config, datasets: Datasets, rng: np.random.Generator) -> tuple[Potential, Task]:
    """An untrained potential that suits the data, and every set as its examples."""
    architecture = config.model.architecture
    neighbors = {}
    for frame in datasets.train + datasets.held_out:
        with located(frame.origin):
            neighbors[frame] = find_neighbors(frame.positions, frame.cell, frame.pbc, architecture.cutoff)
    domain = survey([*neighbors], [*neighbors.values()], architecture.cutoff)
    potential = Potential(architecture, domain, config.training.seed, config.model.backend)

    def examples(frames: Sequence[Frame]) -> list[Example]:
        return [potential.prepare(frame, neighbors.get(frame)) for frame in frames]

    train = examples(datasets.train)
    sample = [train[number] for number in rng.permutation(len(train))[:_CLOSING_FRAMES]]
    potential.normalize(Graph.of(next(bounded_batches(sample))))
    reported = {"train": sample, "validation": examples(datasets.validation) or sample}
    return potential, Task(train, reported | {name: examples(each) for name, each in datasets.tests.items()})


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
