"""The loss: the mean absolute error of each kind of label, per labelled frame or atom.

Missing labels, weights and means are all folded into one factor per label. So the loss of a set of frames is
the sum of the losses of its parts.
"""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from forcefield.data.batch import Batch, Graph
from forcefield.data.properties import FIELDS, LABELS, Prediction
from forcefield.errors import InputError
from forcefield.model.potential import Potential

logger = logging.getLogger(__name__)

_EXCESS_WEIGHT = 1.0  # eV/Å per e²: an excess charge counts like so much force error


@dataclass(frozen=True, eq=False)
class Target:
    """One frame's labels. A missing one is zero, and so are its count and its factor."""

    graph: Graph
    labels: dict[str, np.ndarray]  # [1 or atoms, ...] by name; the energy lacks the frame's offset
    component_weights: np.ndarray  # [atoms, 3], on the forces' errors
    counts: np.ndarray  # [terms]: how many labels of each kind it brings to the loss
    factors: np.ndarray  # [terms] on their errors
    sizes: np.ndarray  # [terms]: those errors for a prediction of zero, plus a typical value per atom
    cost: int  # the graph's


@dataclass(frozen=True, eq=False)
class LabelledBatch:
    """Targets, joined."""

    inputs: Batch
    labels: dict[str, Tensor]  # [frames or atoms, ...]
    factors: dict[str, Tensor]  # [frames or atoms]
    component_weights: Tensor  # [atoms, 3]
    size: float  # the loss for errors of the targets' `sizes`, which no sane model comes near
    energy_factor: Tensor  # [], on the energies' part of the loss that is differentiated

    def with_energy_factor(self, factor: float) -> "LabelledBatch":
        return dataclasses.replace(self, energy_factor=torch.full_like(self.energy_factor, factor))

    def losses(self, prediction: Prediction) -> tuple[Tensor, Tensor]:
        """The one to differentiate, and the one to report, in which the energy always has its full weight.

        `prediction` lacks the frames' offsets. `FusedLoss` has the same formulas, for kernels.
        """
        terms = {}
        for name, label in self.labels.items():
            errors = getattr(prediction, name) - label
            errors = errors * self.component_weights if name == "forces" else errors
            sizes = torch.linalg.vector_norm(errors.flatten(1), dim=1) if errors.ndim > 1 else errors.abs()
            terms[name] = sizes.to(label.dtype).dot(self.factors[name])
        if prediction.charge_excess is not None:
            # Squared, as a gradient that stays large near zero would drown the weak one of distant charges.
            terms["excess"] = _EXCESS_WEIGHT * prediction.charge_excess.square().dot(self.factors["forces"])
        energy, rest = terms.pop("energy"), functools.reduce(torch.add, terms.values())
        return rest + self.energy_factor * energy, rest.detach() + energy.detach()


class Objective:
    """Turns graphs into batches whose loss has no unit. `weights` has one for each of the `LABELS`."""

    def __init__(
        self,
        potential: Potential,
        weights: Mapping[str, float],
        training: Sequence[Graph],
        dtype: type = np.float32,
    ) -> None:
        self._potential, self._dtype = potential, dtype
        self.terms = [row for name, row in LABELS.items() if name in FIELDS or weights[name]]
        for name in (row.name for row in self.terms if row.name not in potential.properties):
            head = f"a network with the head '{name}'"
            needs = (
                "model.electrostatics: true"
                if potential.architecture and name in ("dipole", "charges")
                else head
            )
            raise InputError(f"training.{name}_weight would need {needs}.")
        # Errors of energies and their derivatives are measured in the data's typical force.
        scale = potential.statistics.force_scale
        self._typical = np.array([scale if row.scales_with_forces else 1.0 for row in self.terms])
        usual = np.mean([each.frame.weight for each in training if each.frame.weight])
        self._weights = np.array([weights[row.name] for row in self.terms]) / self._typical / usual

        used = np.count_nonzero([self.target(each).factors for each in training], axis=0)
        by_name = {row.name: found for row, found in zip(self.terms, used, strict=True)}
        for name in (name for name in by_name if name not in FIELDS):
            if not (percent := 100 * by_name[name] / len(training)):
                raise InputError(
                    f"training.{name}_weight is set, but no training frame has a usable '{name}'."
                )
            if percent < 100:
                logger.warning("Only %.0f%% of the training frames have a usable '%s'.", percent, name)
        if not used.any():
            remedy = "Raise training.energy_weight or its like."
            raise InputError(f"Every label in the data has a weight of zero. {remedy}")

    def target(self, graph: Graph) -> Target:
        frame, atoms, labels = graph.frame, len(graph.species), {}
        components, (counts, factors, sizes) = frame.component_weights, np.zeros((3, len(self.terms)))
        for at, row in enumerate(self.terms):
            labels[row.name] = label = np.zeros((atoms if row.per_atom else 1, *row.shape))
            weight = frame.weight_of(row.name) * row.exists_at(graph.volume)
            if not weight or (given := frame.label(row.name, strict=True)) is None:
                continue
            label[:] = given - self._potential.offset(frame) if row.name == "energy" else given
            # Errors of a frame's totals grow as the root of its size, like sums of random terms.
            factor, errors, rows, typical = 1 if row.per_atom else atoms**-0.5, label, len(label), atoms
            if row.name == "forces":
                label[components == 0] = 0
                errors, by_atom = label * components, components.max(axis=1)
                rows, typical = int(np.count_nonzero(by_atom)), by_atom.sum()
            volume = (row.per_volume and graph.volume) or 1  # makes a density a total
            counts[at], factors[at] = rows, bool(rows) * weight * self._weights[at] * factor * volume
            sizes[at] = np.linalg.norm(errors.reshape(len(label), -1), axis=1).sum()
            sizes[at] += self._typical[at] * typical / volume
        return Target(graph, labels, components, counts, factors, sizes, graph.cost)

    @staticmethod
    def totals(whole: Sequence[Target]) -> np.ndarray:
        """[terms]: how many labels of each kind a set has; at least one of each."""
        return np.maximum(sum(each.counts for each in whole), 1)

    def batch(self, part: Sequence[Target], totals: np.ndarray) -> LabelledBatch:
        """What `part` contributes to the loss of a set with these `totals`."""

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array.astype(self._dtype))

        by_frame = np.array([each.factors for each in part]) / totals
        atoms = [len(each.graph.species) for each in part]
        labels, factors = {}, {}
        for row, column in zip(self.terms, by_frame.T, strict=True):
            if row.name in ("energy", "forces") or column.any():
                labels[row.name] = tensor(np.concatenate([each.labels[row.name] for each in part]))
                factors[row.name] = tensor(column.repeat(atoms) if row.per_atom else column)
        components = tensor(np.concatenate([each.component_weights for each in part]))
        sizes = (by_frame * [each.sizes for each in part]).sum(axis=0)
        inputs = Batch.of([each.graph for each in part])
        return LabelledBatch(inputs, labels, factors, components, float(sizes.sum()), tensor(np.ones(())))
