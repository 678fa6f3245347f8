"""Giving a trained potential its uncertainty: a posterior from training frames, and scales from others."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
import torch

import ops
from forcefield.data.batch import Batch, Graph, bounded_batches
from forcefield.model.potential import Potential
from forcefield.model.uncertainty import Uncertainty

logger = logging.getLogger(__name__)

_RIDGE = 1e-4  # per training atom, on features of unit variance
_PRIOR_ATOMS = 5  # how many atoms' worth pull an element's scale toward that of all
_COVERAGE, _HALF_WIDTH = 0.9, 1.645  # of a normal distribution, in standard deviations
_LEAST_ERROR = 1e-3  # of the typical force; symmetry makes some errors zero


def calibrate(potential: Potential, training: Sequence[Graph], validation: Sequence[Graph]) -> None:
    """Sets its uncertainty, unless it has no features or there are no forces to compare with."""
    checked = _with_forces(validation)
    if "features" not in potential.network.heads:
        return
    if not checked and (checked := _with_forces(training)):
        logger.warning(
            "No validation frame has forces, so the uncertainty rests on training frames, and is low."
        )
    if not checked:
        return
    potential.uncertainty = unscaled = _posterior(potential, training)
    results = [result for _, result in potential.predict_prepared(checked, ["force_uncertainty"])]
    guesses = np.concatenate([each.force_uncertainty for each in results])
    errors = np.concatenate(
        [ours.forces - each.frame.forces for ours, each in zip(results, checked, strict=True)]
    )
    is_label = np.concatenate([each.frame.component_weights > 0 for each in checked])
    species = np.concatenate([each.species for each in checked])
    counts = (guesses > 0) & is_label.any(axis=1)
    sizes = np.maximum(np.abs(errors), _LEAST_ERROR * potential.statistics.force_scale)
    ratios = sizes[counts] / guesses[counts, None]
    scales = _scales(ratios, is_label[counts], species[counts], len(potential.elements))
    potential.uncertainty = dataclasses.replace(unscaled, scales=scales.astype(np.float32))


def _with_forces(graphs: Sequence[Graph]) -> list[Graph]:
    return [each for each in graphs if each.frame.component_weights[each.neighbors.senders].any()]


def _posterior(potential: Potential, graphs: Sequence[Graph]) -> Uncertainty:
    network, batches = potential.frozen().network, map(Batch.of, bounded_batches(graphs))
    parts = [network(potential.placed(each))["features"].flatten(1).cpu() for each in batches]
    features = torch.cat(parts).double().numpy()
    species = np.concatenate([each.species for each in graphs])
    by_element = [features[species == element] for element in range(len(potential.elements))]
    counts = np.array([max(len(own), 1) for own in by_element])
    centers = np.array([own.sum(axis=0) for own in by_element]) / counts[:, None]
    variances = np.mean((features - centers[species]) ** 2, axis=0) + 1e-6 * np.mean(features**2) + 1e-12
    whitening = []
    for own, center, count in zip(by_element, centers, counts, strict=True):
        precision = (own - center).T @ (own - center) + np.diag(_RIDGE * count * variances)
        root = torch.linalg.cholesky(torch.from_numpy(precision), upper=True)
        whitening.append(ops.solve(root, torch.eye(len(root), dtype=root.dtype)).numpy())
    arrays = (centers, whitening, 1 / counts, np.ones(len(counts)))
    return Uncertainty(*(np.array(each, np.float32) for each in arrays))


def _scales(ratios: np.ndarray, is_label: np.ndarray, species: np.ndarray, elements: int) -> np.ndarray:
    """[elements], from the `ratios` [atoms, 3] of errors to unscaled uncertainties, where `is_label`."""
    sizes = np.log(np.linalg.norm(np.where(is_label, ratios, 0), axis=1) / is_label.mean(axis=1) ** 0.5)
    sums = np.bincount(species, sizes - sizes.mean(), elements)
    relative = np.exp(sums / (np.bincount(species, minlength=elements) + _PRIOR_ATOMS))
    return relative * np.quantile((ratios / relative[species, None])[is_label], _COVERAGE) / _HALF_WIDTH
