"""From the sets of frames to an untrained potential and the examples that it trains on."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from forcefield.data.contacts import ELEMENTS
from forcefield.data.fitting import outside_row_space
from forcefield.data.frame import Frame
from forcefield.data.selection import Selection
from forcefield.errors import located
from forcefield.graph import Example, Graph, bounded_batches
from forcefield.model.domain import Domain
from forcefield.potential import Potential
from forcefield.training.config import Config
from forcefield.training.datasets import Datasets
from forcefield.training.loop import Task
from forcefield.training.survey import survey

logger = logging.getLogger(__name__)

_SAMPLE_FRAMES, _SAMPLE_ATOMS = 1000, 50_000  # the most of a set that stands for the whole


def bounded_sample(frames: Selection[Frame], rng: np.random.Generator) -> list[Frame]:
    chosen, atoms = [], 0
    for number in rng.permutation(len(frames))[:_SAMPLE_FRAMES]:
        if atoms < _SAMPLE_ATOMS:
            chosen.append(frames[number])
            atoms += len(chosen[-1].numbers)
    return chosen


def prepare(config: Config, datasets: Datasets, sample: list[Frame]) -> tuple[Potential, Task]:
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
    watched = [*map(potential.prepare, bounded_sample(datasets.validation, np.random.default_rng(0)))]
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
