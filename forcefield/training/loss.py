"""The loss: the mean absolute error of each kind of label, per labelled frame or atom.

Missing labels, weights and means are all folded into one factor per label. So the loss of a set of frames is
the sum of the losses of its parts.
"""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from forcefield.data import polarity
from forcefield.data.frame import Frame
from forcefield.data.weights import LABELS
from forcefield.errors import InputError
from forcefield.graph import Example, Graph, Structure
from forcefield.model.domain import Domain
from forcefield.prediction import Prediction
from forcefield.training.settings import TrainingSettings

logger = logging.getLogger(__name__)

TERMS = len(LABELS)

_NONE = torch.zeros(0)
_CHARGE_TOLERANCE = 0.05  # e, between the sum of a frame's labels and its total


@dataclass(frozen=True, eq=False)
class Target:
    """One frame. A missing label is zero, and so are its count and its factor."""

    structure: Structure
    energy: float  # eV, above the atoms' offsets
    forces: np.ndarray  # [atoms, 3] eV/Å
    component_weights: np.ndarray  # [atoms, 3], on the forces' errors
    virial: np.ndarray  # [3, 3] eV
    dipole: np.ndarray  # [3] e Å
    charges: np.ndarray  # [atoms] e
    counts: np.ndarray  # [TERMS]: how many labels of each of those kinds it brings to the loss
    factors: np.ndarray  # [TERMS] on their errors
    sizes: np.ndarray  # [TERMS]: those errors for a prediction of zero, plus a typical value per atom


@dataclass(frozen=True, eq=False)
class Batch:
    """Targets, joined."""

    graph: Graph
    size: float  # the loss for errors of the targets' `sizes`, which no sane model comes near
    energy_size: float  # the energies' part of that
    has_virials: bool
    energies: Tensor  # [frames] eV
    energy_factors: Tensor  # [frames]
    forces: Tensor  # [atoms, 3] eV/Å
    component_weights: Tensor  # [atoms, 3]
    force_factors: Tensor  # [atoms]
    virials: Tensor  # [frames, 3, 3] eV
    virial_factors: Tensor  # [frames]
    # Empty unless they are trained on:
    dipoles: Tensor = _NONE  # [frames, 3] e Å
    dipole_factors: Tensor = _NONE  # [frames]
    charges: Tensor = _NONE  # [atoms] e
    charge_factors: Tensor = _NONE  # [atoms]

    def emphasising(self, emphasis: float) -> "Batch":
        """With the energies' weight times `emphasis`."""
        size = self.size + (emphasis - 1) * self.energy_size
        return dataclasses.replace(self, size=size, energy_factors=self.energy_factors * emphasis)

    def loss(self, prediction: Prediction) -> Tensor:
        """`prediction` lacks the atoms' offsets."""
        force_errors = (prediction.forces - self.forces) * self.component_weights
        loss = vector_norm(force_errors, dim=1).dot(self.force_factors)
        loss = loss + (prediction.energies - self.energies).abs().dot(self.energy_factors)
        if prediction.virials is not None and self.has_virials:
            loss = loss + vector_norm(prediction.virials - self.virials, dim=(1, 2)).dot(self.virial_factors)
        if len(self.dipoles) and prediction.dipoles is not None and prediction.charges is not None:
            loss = loss + vector_norm(prediction.dipoles - self.dipoles, dim=1).dot(self.dipole_factors)
            loss = loss + (prediction.charges - self.charges).abs().dot(self.charge_factors)
        return loss


class Objective:
    """Turns examples into batches whose loss has no unit. `offsets` [elements + states] are in eV."""

    def __init__(
        self,
        settings: TrainingSettings,
        training: Sequence[Example],
        offsets: np.ndarray,
        domain: Domain,
        dtype: type = np.float32,
    ) -> None:
        self._offsets, self._state_offsets = np.split(
            np.append(offsets, 0), [len(domain.numbers)]
        )  # 0: FREE_ATOM
        self._force_scale, self._dtype = domain.force_scale, dtype
        weights = (
            np.array([settings.energy_weight, settings.forces_weight, settings.stress_weight])
            / domain.force_scale
        )
        usual = np.mean([each.frame.weight for each in training if each.frame.weight])
        self._weights = np.array([*weights, settings.dipole_weight, settings.charges_weight]) / usual
        used = np.count_nonzero([self.target(each).factors for each in training], axis=0)
        for name, weight, found in zip(("dipole", "charges"), self._weights[3:], used[3:], strict=True):
            if weight and not found:
                raise InputError(
                    f"training.{name}_weight is set, but no training frame has a usable '{name}'."
                )
            if weight and found < len(training):
                logger.warning(
                    "Only %.0f%% of the training frames have a usable '%s'.",
                    100 * found / len(training),
                    name,
                )
        if not used.any():
            raise InputError(
                "Every label in the data has a weight of zero. Raise training.energy_weight or its like."
            )

    def target(self, example: Example) -> Target:
        frame, structure = example
        atoms = len(structure.species)
        energy, forces, virial, counts = 0.0, np.zeros((atoms, 3)), np.zeros((3, 3)), np.zeros(TERMS)
        if frame.energy is not None:
            energy, counts[0] = (
                frame.energy - self._offsets[structure.species].sum() - self._state_offsets[structure.state],
                1,
            )
        components = frame.component_weights
        atom_weights = components.max(axis=1)
        if frame.forces is not None:
            forces, counts[1] = np.where(components > 0, frame.forces, 0), np.count_nonzero(atom_weights)
        if frame.stress is not None and structure.volume:
            virial, counts[2] = -structure.volume * frame.stress, 1
        dipole, charges = np.zeros(3), np.zeros(atoms)
        weights = np.array([*map(frame.weight_of, LABELS)])
        if self._weights[3] and weights[3] and (label := _checked_dipole(frame)) is not None:
            dipole, counts[3] = label, 1
        if self._weights[4] and weights[4] and (label := _checked_charges(frame)) is not None:
            charges, counts[4] = label, atoms
        # Errors of a frame's totals grow as the root of its size, like sums of random terms.
        factors = (counts > 0) * weights * self._weights * [atoms**-0.5, 1, atoms**-0.5, atoms**-0.5, 1]
        sizes = np.array(
            [abs(energy), np.linalg.norm(forces * components, axis=1).sum(), np.linalg.norm(virial)]
        )
        sizes += self._force_scale * np.array([atoms, atom_weights.sum(), atoms])
        sizes = np.append(sizes, np.array([np.abs(dipole).sum(), np.abs(charges).sum()]) + atoms)
        counts *= weights > 0
        return Target(structure, energy, forces, components, virial, dipole, charges, counts, factors, sizes)

    @staticmethod
    def totals(whole: Sequence[Target]) -> np.ndarray:
        """[TERMS]: how many labels of each kind a set has; at least one of each."""
        return np.maximum(sum(each.counts for each in whole), 1)

    def batch(self, part: Sequence[Target], totals: np.ndarray) -> Batch:
        """The share that `part` has in the loss of a set with these `totals`."""
        factors = np.array([each.factors for each in part]) / totals
        sizes = [len(each.forces) for each in part]
        arrays = [
            [each.energy for each in part],
            factors[:, 0],
            np.concatenate([each.forces for each in part]),
            np.concatenate([each.component_weights for each in part]),
            factors[:, 1].repeat(sizes),
            [each.virial for each in part],
            factors[:, 2],
        ]
        if self._weights[3:].any():
            arrays += [[each.dipole for each in part], factors[:, 3]]
            arrays += [np.concatenate([each.charges for each in part]), factors[:, 4].repeat(sizes)]
        graph = Graph.join([each.structure for each in part])
        tensors = (torch.from_numpy(np.array(each, self._dtype)) for each in arrays)
        terms = (factors * [each.sizes for each in part]).sum(axis=0)
        return Batch(graph, float(terms.sum()), float(terms[0]), bool(factors[:, 2].any()), *tensors)


def _checked_dipole(frame: Frame) -> np.ndarray | None:
    if frame.pbc.any() or polarity.entry(frame.info, polarity.DIPOLE_KEYS) is None:
        return None
    if (dipole := polarity.dipole_of(frame)) is None or not np.isfinite(dipole).all():
        raise InputError(f"{frame.origin}: its dipole must be three finite numbers, in e Å, Debye or a.u.")
    return dipole


def _checked_charges(frame: Frame) -> np.ndarray | None:
    if polarity.entry(frame.arrays, polarity.CHARGES_KEYS) is None:
        return None
    if (charges := polarity.charges_of(frame)) is None or not abs(
        charges.sum() - frame.charge
    ) < _CHARGE_TOLERANCE:
        raise InputError(
            f"{frame.origin}: its charges are not one number per atom, or do not sum to {frame.charge:g}."
        )
    return charges
