"""What a new run settles once: the settings that are left to a rule, and its first potential."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence

import numpy as np

from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.graph import Graph, bounded_batches
from forcefield.model.settings import PRESETS
from forcefield.potential import Potential
from forcefield.training.config import Config
from forcefield.training.cutoff import suitable_cutoff
from forcefield.training.datasets import Datasets
from forcefield.training.fine_tuning import Parent, newcomers, widened
from forcefield.training.preparation import Task
from forcefield.training.references import References
from forcefield.training.state import State
from forcefield.training.survey import survey

logger = logging.getLogger(__name__)

_ATOMS_PER_BATCH = 64
_DECAY_PER_EPOCH = 0.004  # of the weights at the peak rate, so it acts only on runs long enough to overfit
_SHORTEST_EPOCH = 50  # steps, for that rule


def resolved(config: Config, datasets: Datasets, sample: Sequence[Frame], ranks: int) -> Config:
    model, training, frames = config.model, config.training, len(datasets.train)
    if (training.dipole_weight or training.charges_weight) and not model.architecture.electrostatics:
        raise InputError(
            "training.dipole_weight and training.charges_weight need model.electrostatics: true."
        )
    if model.cutoff_is_open:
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
    architecture = config.model.architecture
    frames = itertools.chain(datasets.train, datasets.held_out, datasets.replay)
    domain = survey(frames, sample, architecture.cutoff, parent.potential.domain if parent else None)
    if parent is None:
        return Potential(architecture, domain, config.training.seed, config.model.backend)
    potential = widened(parent.potential, domain)
    potential.backend = config.model.backend
    return potential


def first_state(
    config: Config, datasets: Datasets, task: Task, references: References, parent: Parent | None
) -> State:
    """Fits the scales and the energies of the potential that `references` serves."""
    potential = references.potential
    record = parent.record if parent else None
    is_new = newcomers(potential, record)
    if parent:
        _note_elements(potential, is_new[: len(potential.elements)], datasets)
    else:
        potential.normalize(Graph.of(next(bounded_batches(task.sample))))
    references.start(task.sample, config.data.on_error, is_new)
    shifts = references.shifts_for(task.replay_sample)
    return State(potential, config.as_mapping(), datasets.record, record, shifts)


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
