"""One training run, from the files in a config to the files in its folder."""

import dataclasses
import datetime
import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from forcefield import modelfile
from forcefield.analysis.metrics import Errors, measure_errors
from forcefield.data.contacts import ELEMENTS
from forcefield.data.fitting import outside_row_space
from forcefield.data.frame import Frame
from forcefield.data.selection import Selection
from forcefield.errors import located
from forcefield.graph import Example, Graph, bounded_batches
from forcefield.model.domain import Domain
from forcefield.model.settings import PRESETS, ModelSettings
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
_SAMPLE_FRAMES, _SAMPLE_ATOMS = 1000, 50_000  # the most of a set that stands for the whole


def run(config: Config, folder: RunFolder, started: float) -> Outcome:
    """`started` is when the command began, by `time.monotonic`."""
    rng = np.random.default_rng(config.training.seed)
    datasets = load_datasets(config.data, rng)
    sample = _sample(datasets.train, rng)
    config = dataclasses.replace(
        config,
        training=_resolved(config.training, sample, len(datasets.train)),
        model=_fitted(config.model, datasets.train),
    )
    assert config.training.threads is not None
    with Cores(config.training.threads) as cores, torch.enable_grad():
        potential, task = _prepare(config, datasets, sample)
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


def _sample(frames: Selection[Frame], rng: np.random.Generator) -> list[Frame]:
    chosen, atoms = [], 0
    for number in rng.permutation(len(frames))[:_SAMPLE_FRAMES]:
        if atoms < _SAMPLE_ATOMS:
            chosen.append(frames[number])
            atoms += len(chosen[-1].numbers)
    return chosen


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


def _prepare(config: Config, datasets: Datasets, sample: list[Frame]) -> tuple[Potential, Task]:
    """An untrained potential that suits the data, and every set as its examples."""
    architecture = config.model.architecture
    domain = survey(itertools.chain(datasets.train, datasets.held_out), sample, architecture.cutoff)
    potential = Potential(architecture, domain, config.training.seed, config.model.backend)
    typical = [*map(potential.prepare, sample)]
    _warn_of_lone_atoms(typical, architecture.cutoff)
    potential.normalize(Graph.of(next(bounded_batches(typical))))

    reported = dict.fromkeys(("train", "validation"), Selection.of(typical))
    for name, frames in {"validation": datasets.validation, **datasets.tests}.items():
        if frames.is_on_disk and frames is not datasets.held_out:
            _check_domain(frames, domain)
        reported |= {name: frames.map(potential.prepare)} if frames else {}
    watched = [*map(potential.prepare, _sample(datasets.validation, np.random.default_rng(0)))]
    rare = [*map(potential.prepare, _supplement(sample, datasets.spanning))]
    return potential, Task(
        datasets.train.map(potential.prepare), typical + rare, watched or typical, reported
    )


def _supplement(sample: Sequence[Frame], candidates: Iterable[Frame]) -> Iterator[Frame]:
    """Those `candidates` whose energies per element the sample leaves open."""
    counts = [np.bincount(frame.numbers, minlength=ELEMENTS) for frame in sample if frame.energy is not None]
    unseen = outside_row_space(np.eye(ELEMENTS), np.unique(counts, axis=0))
    return (frame for frame in candidates if np.linalg.norm(unseen[frame.numbers].sum(axis=0)) > 1e-5)


def _check_domain(frames: Iterable[Frame], domain: Domain) -> None:
    """Streamed frames would otherwise be refused only after training."""
    for frame in frames:
        with located(frame.origin):
            domain.species(frame)


def _warn_of_lone_atoms(examples: Sequence[Example], cutoff: float) -> None:
    structures = [each.structure for each in examples]
    accompanied = sum(len(np.unique(each.neighbors.receivers)) for each in structures)
    alone = 1 - accompanied / sum(len(each.species) for each in structures)
    if alone > 0.25:
        logger.warning(
            "%.0f%% of the training atoms have no neighbour within %g Å. Raise model.cutoff.",
            100 * alone,
            cutoff,
        )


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
