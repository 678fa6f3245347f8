"""A fused network's loss and the gradient of its weights, as one chain.

Other networks use autograd on `LabelledBatch.losses` in `training/loss.py`, which defines the loss. On a
usual batch, autograd takes about as long as the kernels.
"""

import functools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from forcefield.data.batch import Batch
from forcefield.model.blocks.builder import Builder
from forcefield.model.potential import Potential
from ops.forms import (
    Buffer,
    Chain,
    Expression,
    Index,
    Symbols,
    form,
    gradients_of,
    is_positive,
    rsqrt,
    scattered,
    total,
)
from ops.forms.chain import Function

_TINY = 1e-20  # keeps the gradient of a length finite at zero

_FRAME_OF_ATOM, _COMPONENT_WEIGHTS = Index("atoms"), Buffer("atoms", (3,))
_VOLUMES, _EASED_FACTORS = Buffer("frames", (1,)), Buffer("frames", (1,))
_LABELS = {
    "energy": Buffer("frames", (1,)),
    "forces": Buffer("atoms", (3,)),
    "stress": Buffer("frames", (9,)),
}
_FACTORS = {name: Buffer(each.rows, (1,)) for name, each in _LABELS.items()}


class FusedLoss:
    """For a `potential` with a `fused_network`, whose weights may change in place.

    It adds to the flat `sums`: the gradient of each of the `parameters`, and then the loss to report.
    """

    def __init__(self, potential: Potential, parameters: Sequence[Tensor], sums: Tensor) -> None:
        network = potential.fused_network
        assert network is not None
        self._network, self._dtype, weights = network, potential.dtype, network.builder.weights
        buffers = {id(each): weights[name].buffer for name, each in network.weights.items()}
        *parts, self._reported = sums.split([*(each.numel() for each in parameters), 1])
        own = zip((buffers[id(each)] for each in parameters), parts, strict=True)
        self._parts = {key: part.view(-1, *key.row_shape) for key, part in own}
        self._bound: dict[bool, tuple[Function, list[Tensor]]] = {}

    def add(
        self,
        inputs: Batch,
        labels: Mapping[str, Tensor],
        factors: Mapping[str, Tensor],
        component_weights: Tensor,
        energy_factor: Tensor,
    ) -> None:
        """Takes the fields of a `LabelledBatch`."""
        tensors, dtype = self._network.inputs(inputs, self._dtype), self._dtype
        for name, label in labels.items():
            label = label - getattr(inputs.correction, name).to(dtype) if inputs.correction else label
            tensors[_LABELS[name]] = label.view(-1, _LABELS[name].width)
            tensors[_FACTORS[name]] = factors[name].view(-1, 1)
        tensors[_EASED_FACTORS] = tensors[_FACTORS["energy"]] * energy_factor
        tensors[_FRAME_OF_ATOM], tensors[_COMPONENT_WEIGHTS] = inputs.frame_of_atom, component_weights
        if has_stress := "stress" in labels:
            tensors[_VOLUMES] = inputs.volumes.to(dtype).view(-1, 1)
        if has_stress not in self._bound:
            chain, weights = _chain(self._network.builder, (*self._parts,), has_stress)
            parts = [self._reported, *map(self._parts.__getitem__, weights)]
            self._bound[has_stress] = chain.bound(self._network.constants()), parts
        run, parts = self._bound[has_stress]
        losses, *gradients = run(tensors)
        torch._foreach_add_(parts, [losses.sum(0), *gradients])


@functools.cache
def _chain(builder: Builder, weights: tuple[Buffer, ...], has_stress: bool) -> tuple[Chain, list[Buffer]]:
    """It gives each frame's reported loss, and then the gradients of those `weights` that it lists."""
    results, ends = builder.results, (builder.receivers, builder.senders)
    pull, push = (scattered(results["slopes"], each, "atoms") for each in ends)
    label, factor = _LABELS["forces"], _FACTORS["forces"]
    forces = form(_force_term, pull=pull, push=push, label=label, factor=factor, weights=_COMPONENT_WEIGHTS)
    stress = None
    if has_stress:
        strain, label, factor = _by_frame(results["by_strain"]), _LABELS["stress"], _FACTORS["stress"]
        stress = form(_stress_term, strain=strain, label=label, factor=factor, volume=_VOLUMES)
    energy, forces, label = _by_frame(results["energies"]), _by_frame(forces), _LABELS["energy"]
    reported, eased = (
        form(_loss, energy=energy, label=label, factor=each, forces=forces, stress=stress)
        for each in (_FACTORS["energy"], _EASED_FACTORS)
    )
    found = gradients_of(eased, weights)
    return Chain([reported, *found.values()]), [*found]


def _by_frame(buffer: Buffer) -> Buffer:
    return scattered(buffer, _FRAME_OF_ATOM, "frames")


def _force_term(pull: Symbols, push: Symbols, label: Symbols, factor: Symbols, weights: Symbols) -> Symbols:
    errors = [(a - b - c) * weight for a, b, c, weight in zip(pull, push, label, weights, strict=True)]
    return [factor[0] * _length(errors)]


def _stress_term(strain: Symbols, label: Symbols, factor: Symbols, volume: Symbols) -> Symbols:
    root = rsqrt(volume[0] + (1 - is_positive(volume[0])))  # without a volume, the factor is zero
    return [factor[0] * _length([a * root * root - b for a, b in zip(strain, label, strict=True)])]


def _loss(energy: Symbols, label: Symbols, factor: Symbols, **terms: Symbols) -> Symbols:
    return [factor[0] * _length([energy[0] - label[0]]) + total(each[0] for each in terms.values())]


def _length(errors: Symbols) -> Expression:
    square = total(each * each for each in errors)
    return square * rsqrt(square + _TINY)
