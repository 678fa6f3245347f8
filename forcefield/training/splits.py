"""From the sets of frames to the graphs that a potential trains on."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from forcefield.data.batch import Graph
from forcefield.data.contacts import ELEMENTS
from forcefield.data.dataset import Dataset
from forcefield.data.fitting import outside_row_space
from forcefield.data.frame import Frame
from forcefield.model.potential import Potential
from forcefield.training.datasets import Datasets

logger = logging.getLogger(__name__)

_SAMPLE_FRAMES, _SAMPLE_ATOMS = 1000, 50_000  # the most of a set that stands for the whole


@dataclass(frozen=True)
class Splits:
    train: Dataset[Graph]
    sample: Sequence[Graph]  # of `train`, and enough to fit the energies per element
    validation_subset: Sequence[Graph]  # of the validation frames, to choose the best epoch by
    reported: Mapping[str, Dataset[Graph]]  # the closing table's sets
    replay: Dataset[Graph]  # may be empty
    replay_sample: Sequence[Graph]

    def with_shifts(self, shifts: np.ndarray) -> "Splits":
        """Adds `shifts` [elements], in eV per atom, to the energies for replay."""

        def shifted(graph: Graph) -> Graph:
            if (energy := graph.frame.energy) is None:
                return graph
            return replace(graph, frame=replace(graph.frame, energy=energy + shifts[graph.species].sum()))

        sample = [*map(shifted, self.replay_sample)]
        reported = {**self.reported, **({"replay": Dataset.of(sample)} if sample else {})}
        return replace(self, replay=self.replay.map(shifted), replay_sample=sample, reported=reported)


def bounded_sample(frames: Dataset[Frame]) -> list[Frame]:
    """Always the same one."""
    chosen, atoms = [], 0
    for number in np.random.default_rng(0).permutation(len(frames))[:_SAMPLE_FRAMES]:
        if atoms < _SAMPLE_ATOMS:
            chosen.append(frames[number])
            atoms += len(chosen[-1].numbers)
    return chosen


def prepare(potential: Potential, datasets: Datasets, sample: Sequence[Frame]) -> Splits:
    """`sample` is the `bounded_sample` of the training frames."""
    typical, replayed = [*map(potential.prepare, sample)], bounded_sample(datasets.replay)
    if potential.is_local:
        _warn_of_lone_atoms(typical, potential.cutoff)
    reported = dict.fromkeys(("train", "validation"), Dataset.of(typical))
    for name, frames in {"validation": datasets.validation, **datasets.tests}.items():
        if frames.is_on_disk and frames is not datasets.held_out:
            for frame in frames:  # which would otherwise be refused only after training
                potential.check_atoms(frame)
        reported |= {name: frames.map(potential.prepare)} if frames else {}
    extra = [*_supplement(sample, datasets.spanning), *_other_states(potential, typical, datasets.train)]
    return Splits(
        train=datasets.train.map(potential.prepare),
        sample=[*typical, *map(potential.prepare, extra)],
        validation_subset=[*map(potential.prepare, bounded_sample(datasets.validation))] or typical,
        reported=reported,
        replay=datasets.replay.map(potential.prepare),
        replay_sample=[
            *map(potential.prepare, [*replayed, *_supplement(replayed, datasets.replay_spanning)])
        ],
    )


def _supplement(sample: Sequence[Frame], candidates: Iterable[Frame]) -> Iterator[Frame]:
    """Those `candidates` whose energies per element the sample leaves open."""
    counts = [np.bincount(frame.numbers, minlength=ELEMENTS) for frame in sample if frame.energy is not None]
    unseen = outside_row_space(np.eye(ELEMENTS), np.unique(counts, axis=0))
    return (frame for frame in candidates if np.linalg.norm(unseen[frame.numbers].sum(axis=0)) > 1e-5)


def _other_states(potential: Potential, sample: Sequence[Graph], frames: Iterable[Frame]) -> Iterator[Frame]:
    """A frame with an energy for each state that the sample lacks."""
    states = potential.statistics.states
    missing = {*range(len(states))} - {each.state for each in sample if each.frame.energy is not None}
    for frame in frames if missing and len(states) > 1 else ():
        if frame.energy is not None and (state := states.of(frame)) in missing:
            missing.remove(state)
            yield frame
            if not missing:
                return


def _warn_of_lone_atoms(graphs: Sequence[Graph], cutoff: float) -> None:
    accompanied = sum(len(np.unique(each.neighbors.receivers)) for each in graphs)
    alone = 1 - accompanied / sum(len(each.species) for each in graphs)
    if alone > 0.25:
        message = "%.0f%% of the training atoms have no neighbour within %g Å. Raise model.cutoff."
        logger.warning(message, 100 * alone, cutoff)
