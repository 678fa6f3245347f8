"""What a new run settles once: the settings that are left to a rule, and its first potential."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence

import numpy as np

from forcefield.data.batch import Batch, bounded_batches
from forcefield.data.frame import Frame
from forcefield.model.base import copy_of
from forcefield.model.fitting.cutoff import suitable_cutoff
from forcefield.model.fitting.extension import extended
from forcefield.model.fitting.references import ReferenceFit
from forcefield.model.fitting.statistics import measure_statistics
from forcefield.model.potential import Potential
from forcefield.model.settings import PRESETS
from forcefield.training.config import Config
from forcefield.training.datasets import Datasets
from forcefield.training.fine_tuning import Parent, newcomers
from forcefield.training.runtime.checkpoint import Checkpoint
from forcefield.training.splits import Splits

logger = logging.getLogger(__name__)

_ATOMS_PER_BATCH = 64
_DECAY_PER_EPOCH = 0.004  # of the weights at the peak rate, so it acts only on runs long enough to overfit
_SHORTEST_EPOCH = 50  # steps, for that rule


def resolved(config: Config, datasets: Datasets, sample: Sequence[Frame], ranks: int) -> Config:
    model, training, frames = config.model, config.training, len(datasets.train)
    if model.cutoff_is_open and model.architecture:
        neighbors = PRESETS[model.preset].neighbors
        model = model.with_cutoff(suitable_cutoff(datasets.train, model.architecture.cutoff, neighbors))
    atoms = np.mean([len(frame.numbers) for frame in sample])
    batch_size = training.batch_size or min(max(round(_ATOMS_PER_BATCH / atoms), ranks), frames)
    decay = training.weight_decay
    if decay is None:
        per_step = _DECAY_PER_EPOCH * min(batch_size / frames, 1 / _SHORTEST_EPOCH)
        decay = 0.0 if training.start_from else min(float(f"{per_step / training.peak_rate:.2g}"), 1.0)
    training = dataclasses.replace(training, batch_size=batch_size, weight_decay=decay)
    return dataclasses.replace(config, model=model, training=training)


def first_potential(
    config: Config, datasets: Datasets, sample: Sequence[Frame], parent: Parent | None
) -> Potential:
    network = config.model.architecture or copy_of(config.network)
    frames = itertools.chain(datasets.train, datasets.held_out, datasets.replay)
    statistics = measure_statistics(
        frames, sample, network.cutoff, parent.potential.statistics if parent else None
    )
    if parent:
        return extended(parent.potential, statistics)
    return Potential.untrained(network, statistics, config.training.seed)


def first_state(
    config: Config, datasets: Datasets, splits: Splits, references: ReferenceFit, parent: Parent | None
) -> Checkpoint:
    """Fits the scales and the energies of the potential that `references` serves."""
    potential = references.potential
    record = parent.record if parent else None
    is_new = newcomers(potential, record)
    if parent:
        _note_elements(potential, is_new[: len(potential.elements)], datasets)
    else:
        potential.initialize(Batch.of(next(bounded_batches(splits.sample))))
    references.start(splits.sample, config.data.on_error, is_new)
    shifts = references.shifts_for(splits.replay_sample)
    return Checkpoint(potential, config.as_mapping(), datasets.record, record, shifts)


def _note_elements(potential: Potential, is_new: np.ndarray, datasets: Datasets) -> None:
    symbols = np.array(potential.elements)
    if is_new.any():
        logger.info("The model gains %s.", ", ".join(symbols[is_new]))
    if absent := [symbol for symbol in symbols[~is_new] if symbol not in datasets.elements]:
        logger.warning(
            "data.train has no %s. The model keeps those elements%s.",
            ", ".join(absent),
            "" if datasets.replay else ", but may forget them without data.replay",
        )
