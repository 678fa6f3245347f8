"""Suiting the built-in network and its prior to the training data, once, before the first step."""

import itertools
from collections.abc import Sequence

import numpy as np

from forcefield.data.batch import Batch, Graph, bounded_batches
from forcefield.data.neighbors import has_fragments
from forcefield.model.blocks.prior import REACHES, Prior
from forcefield.model.networks.equivariant import EquivariantNetwork
from forcefield.model.potential import Potential

_UNUSUAL = 0.005  # the fraction of an element's atoms that may have fewer bonds than its limit
_BATCHES = 6  # on which the reaches are compared
_LEAST_GAIN = 0.15  # in the force error, for a longer reach, as the network must undo what is wrong with it


def adapt(potential: Potential, sample: Sequence[Graph], is_trained: bool) -> None:
    """One that `is_trained` keeps its scales and its repulsion, and only widens its limits."""
    if not isinstance(network := potential.network, EquivariantNetwork):
        return
    if not network.is_local and any(has_fragments(each.neighbors, len(each.species)) for each in sample):
        network.has_fragments = True
        network.forget_tables()
    batches = [potential.placed(Batch.of(each)) for each in bounded_batches(sample)]
    if not is_trained:
        network.set_gains(batches[0])
    if network.architecture.priors == "none" or not isinstance(prior := network.prior, Prior):
        return
    bonds = np.concatenate([network.run(each, "bonds")[0].numpy(force=True)[:, 0] for each in batches])
    species, fewest = np.concatenate([each.species for each in sample]), prior.fewest_bonds.copy()
    for element in np.unique(species):
        fewest[element] = np.clip(np.quantile(bonds[species == element], _UNUSUAL), 1, fewest[element])
    # One upper limit for all, as a rare element has not shown its range.
    most = max(bonds.max(), fewest.max(), prior.most_bonds.max() * is_trained)
    network.set_prior(fewest_bonds=fewest, most_bonds=np.full(len(fewest), float(most)))
    if not is_trained:
        _choose_reach(potential, network, [each for each in sample if each.frame.forces is not None])


def _choose_reach(potential: Potential, network: EquivariantNetwork, sample: Sequence[Graph]) -> None:
    """That with which the prior alone gives the best forces, as the readout is still zero."""
    few = [*itertools.chain(*itertools.islice(bounded_batches(sample), _BATCHES))]
    errors = np.zeros(len(REACHES))
    for at, reach in enumerate(REACHES):
        network.set_prior(repulsion_reach=np.array(reach))
        for frame, result in potential.predict_prepared(few):
            errors[at] += np.abs(result.forces - frame.forces)[frame.component_weights > 0].sum()
    best = errors.argmin() if errors.min() < (1 - _LEAST_GAIN) * errors[0] else 0
    network.set_prior(repulsion_reach=np.array(REACHES[best]))
