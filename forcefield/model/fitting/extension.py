"""Carrying a trained potential over to data with more elements, more states or shorter distances."""

import numpy as np
import torch
from ase.formula import Formula

from forcefield.errors import InputError
from forcefield.model.blocks.elements import more_descriptors
from forcefield.model.networks.equivariant import EquivariantNetwork, rate_ratio
from forcefield.model.networks.nequix import Nequix
from forcefield.model.potential import Potential
from forcefield.model.references import Compositions, References
from forcefield.model.statistics import Statistics


def extended(parent: Potential, statistics: Statistics) -> Potential:
    """About the same function, for `statistics` that hold the parent's, or some of a pretrained model's.

    A new element starts as a blend of those like it, apart from its reference energy, which starts at zero.
    """
    old, network = parent.statistics, parent.network
    sources = old.most_alike(statistics.numbers)
    is_old = old.numbers[sources] == statistics.numbers
    new = ", ".join(np.array(statistics.symbols)[~is_old])
    if isinstance(network, EquivariantNetwork):
        network = _extended(network, statistics, sources, is_old)
    elif isinstance(network, Nequix):
        if new and parent.is_pretrained:
            raise InputError(f"The data have {new}, which the pretrained model does not know.")
        if new:
            raise InputError(
                f"The data have {new}, but this model kept only {', '.join(old.symbols)} when it was "
                "fine-tuned. Start from the pretrained model again, with the data of all elements."
            )
        network = network.for_elements(statistics, sources)
    elif new:
        raise InputError(
            f"A network of your own cannot gain elements in fine-tuning, and the data have {new}."
        )
    kept = [
        each for each in parent.references.compositions.basis if {*Formula(each[0])} <= {*statistics.symbols}
    ]
    references = References(
        parent.references.atoms[sources] * is_old,
        np.pad(parent.references.states, (0, len(statistics.states) - len(old.states))),
        Compositions(statistics, kept),
    )
    return Potential(network, statistics, references)


@torch.no_grad()
def _extended(
    parent: EquivariantNetwork, statistics: Statistics, sources: np.ndarray, is_old: np.ndarray
) -> EquivariantNetwork:
    old, child = parent.statistics, EquivariantNetwork(parent.architecture, statistics)
    source_groups, is_in_new_group = np.arange(statistics.group_count), statistics.groups >= old.group_count
    source_groups[statistics.groups[is_in_new_group]] = old.groups[sources[is_in_new_group]]
    rows: dict[object, np.ndarray] = {
        "elements": sources,
        "pairs of groups": np.add.outer(source_groups * old.group_count, source_groups).ravel(),
        "states of elements": np.add.outer(np.arange(len(old.states)) * len(old.numbers), sources).ravel(),
    }
    child.gains.copy_(parent.gains)
    child.has_fragments = parent.has_fragments
    if parent.architecture.priors != "none":
        child.prior = parent.prior.extended(statistics, sources, is_old)
    if parent.builder.descriptors:
        child.descriptors.copy_(
            torch.tensor(more_descriptors(statistics.numbers, is_old, parent.descriptors.numpy()))
        )
    for name, weight in child.weights.items():
        weight.zero_()  # a new state, descriptor or set of own weights starts as no change
        if name in parent.weights:
            kept = parent.weights[name][rows.get(parent.builder.weights[name].rows, slice(None))]
            weight[: len(kept)] = kept.reshape(len(kept), *weight.shape[1:])
        if name.endswith("_own") and child.builder.weights[name].rows == "elements":
            weight[torch.from_numpy(~is_old)] = 0
        weight *= rate_ratio(name, parent.builder, child.builder)
    return child
