"""What a new run settles before its first step: the settings that are left to a rule, and its potential."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.data.frame import Frame
from forcefield.errors import located
from forcefield.model.base import copy_of
from forcefield.model.fitting.adaptation import adapt
from forcefield.model.fitting.cutoff import suitable_cutoff
from forcefield.model.fitting.extension import extended
from forcefield.model.fitting.references import ReferenceFit
from forcefield.model.fitting.statistics import measure_statistics
from forcefield.model.loading import load
from forcefield.model.long_range.dispersion import check_functional
from forcefield.model.potential import Potential
from forcefield.model.settings import MOST_DESCRIPTORS, PRESETS, ModelSettings
from forcefield.training.config import IN_MEMORY, Config
from forcefield.training.datasets import Datasets, load_datasets
from forcefield.training.runtime.checkpoint import Checkpoint
from forcefield.training.splits import Splits, bounded_sample, prepare

logger = logging.getLogger(__name__)

_ATOMS_PER_BATCH = 64  # more with many elements, as a batch should hold a fair part of them
_DECAY_PER_EPOCH = 0.004  # of the weights at the peak rate, so it acts only on runs long enough to overfit
_SHORTEST_EPOCH = 50  # steps, for that rule


@dataclass(frozen=True)
class Setup:
    config: Config  # with no value left to a rule
    datasets: Datasets
    splits: Splits
    references: ReferenceFit
    checkpoint: Checkpoint


def new_setup(config: Config, ranks: int) -> Setup:
    parent, record = load_parent(config) if config.parent else (None, None)
    if parent:
        with located(f"training.start_from: {config.training.start_from}"):
            config = replace(config, model=adopting(config.model, parent).inheriting(parent.dispersion))
    if config.model.dispersion:
        check_functional(config.model.dispersion, "model.dispersion")
    datasets = load_datasets(
        config.data,
        config.training.seed,
        None,
        config.training.trained_labels,
        config.model.is_without_priors,
        handful_suffices=bool(parent and parent.is_pretrained),
    )
    sample = bounded_sample(datasets.train)
    config = _resolved(config, datasets, sample, ranks)

    frames = itertools.chain(datasets.train, datasets.replay)
    if parent:
        known = None if parent.is_pretrained else parent.statistics
        potential = extended(
            parent, measure_statistics(frames, sample, parent.cutoff, known, datasets.held_out)
        )
    else:
        network = config.model.architecture or copy_of(config.network)
        statistics = measure_statistics(frames, sample, network.cutoff, None, datasets.held_out)
        potential = Potential.untrained(network, statistics, config.training.seed)
    potential.dispersion = config.model.dispersion
    potential.use_backend(config.model.backend)
    potential.keep_heads(config.training.trained_labels)
    splits = prepare(potential, datasets, sample)
    if parent:
        _note_elements(potential, parent, datasets)
    adapt(potential, [*splits.sample, *splits.replay_sample], is_trained=bool(parent))

    checkpoint = Checkpoint(potential, config.as_mapping(), datasets.record, record)
    references = ReferenceFit(potential, datasets.isolated_atoms, config.data.reference_energies)
    references.start(splits.sample, config.data.on_error, checkpoint.is_new)
    checkpoint.replay_shifts = references.shifts_for(splits.replay_sample)
    return Setup(config, datasets, splits.with_shifts(checkpoint.replay_shifts), references, checkpoint)


def load_parent(config: Config) -> tuple[Potential, dict[str, Any]]:
    """A copy of the model to fine-tune, and what its child's provenance says of it."""
    with located("training.start_from"):
        is_stored = isinstance(config.parent, str | Path)
        parent = given = load(config.parent, config.network) if is_stored else config.parent
        if not is_stored:
            parent = Potential.of(given.contents(), config.network)
            parent.provenance = given.provenance
    # Its licence asks that its credit go with all that descends from it.
    earlier = given.provenance.get("training", {}).get("start_from") or {}
    origin = given.provenance.get("pretrained") or earlier.get("pretrained")
    return parent, {
        "name": Path(config.parent).name if is_stored else IN_MEMORY,
        **({"pretrained": origin} if origin else {}),
        "sha256": parent.digest(),
        "files": given.provenance.get("files"),
        "elements": parent.elements,
        "states": len(parent.statistics.states),
    }


def adopting(model: ModelSettings, parent: Potential) -> ModelSettings:
    if parent.own_network is not None:
        return model
    return model.adopting(parent.architecture) if parent.architecture else model.for_nequix()


def _resolved(config: Config, datasets: Datasets, sample: Sequence[Frame], ranks: int) -> Config:
    model, training, frames = config.model, config.training, len(datasets.train)
    if model.cutoff_is_open and model.architecture:
        cutoff = suitable_cutoff(datasets.train, model.architecture.cutoff, PRESETS[model.preset].neighbors)
        model = model.settled(model.architecture, cutoff=cutoff)
    atoms = np.mean([len(frame.numbers) for frame in sample])
    wanted = _ATOMS_PER_BATCH * max(len(datasets.elements) / MOST_DESCRIPTORS, 1) ** 0.5
    batch_size = training.batch_size or min(max(round(wanted / atoms), ranks), frames)
    decay = training.weight_decay
    if decay is None:
        per_step = _DECAY_PER_EPOCH * min(batch_size / frames, 1 / _SHORTEST_EPOCH)
        decay = 0.0 if training.start_from else min(float(f"{per_step / training.peak_rate:.2g}"), 1.0)
    return replace(config, model=model, training=replace(training, batch_size=batch_size, weight_decay=decay))


def _note_elements(potential: Potential, parent: Potential, datasets: Datasets) -> None:
    if new := [symbol for symbol in potential.elements if symbol not in parent.elements]:
        logger.info("The model gains %s.", ", ".join(new))
    if parent.is_pretrained:
        logger.info("Of the pretrained model's elements, it keeps %s.", ", ".join(potential.elements))
    elif absent := [symbol for symbol in parent.elements if symbol not in datasets.elements]:
        risk = "" if datasets.replay else ", but may forget them without data.replay"
        logger.warning("data.train has no %s. The model keeps those elements%s.", ", ".join(absent), risk)
