"""Giving a trained potential its uncertainty: a posterior from training frames, and scales from others."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import ops
from forcefield.data.batch import Batch, Graph, bounded_batches
from forcefield.model.estimator import Details, Estimator, Surroundings
from forcefield.model.forces import derive
from forcefield.model.potential import Potential
from forcefield.model.uncertainty import MEANINGLESS, Uncertainty, energy_deviations, pair_features

logger = logging.getLogger(__name__)

_RIDGE, _PAIR_RIDGE = 1e-4, 1e-5  # per training atom, on features of unit variance
_FEW_RIDGE = 0.3  # in all, while the training atoms are too few to span the features
_HORIZON = 1000.0  # times the leverage of a usual atom
_SHARED_ATOMS, _RARE = 3.0, 200  # how many atoms' worth an element takes from all, unless it has that many
_NOISE_RIDGE, _NOISE_PRIOR_ATOMS = 1e-2, 10  # per training atom, and in all
_NOISIEST = 0.99  # the quantile of the atoms beyond which they are taken for outliers
_PRIOR_ATOMS = 20  # how many atoms' worth pull an element's scale toward that of all
_COVERAGE, _HALF_WIDTH = 0.9, 1.645  # of a normal distribution, in standard deviations
_LEAST_ERROR = 1e-3  # of the typical force; a smaller force vanishes by symmetry, and shows nothing
_SHORT = 1e-3  # Å, at which no energy's deviation is saturated
_COMMON_PARTS = (0.0, 0.3, 3.0)  # that the error of an atom's energy may have, beside its own


class _Sample(NamedTuple):
    """A batch of labelled frames, as the model sees it."""

    surroundings: Surroundings
    features: np.ndarray  # [atoms, features], the readout's and the pairs'
    errors: np.ndarray  # [atoms, 3] eV/Å, NaN where the label shows nothing
    energy_errors: np.ndarray  # [frames] eV, likewise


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
    learned, held_out = _samples(potential, training), _samples(potential, checked)
    uncertainty = _unscaled(potential, learned)
    # Held-out frames of high symmetry say nothing of forces.
    tested = held_out if any(np.isfinite(each.errors).any() for each in held_out) else learned
    uncertainty = _scaled(potential, uncertainty, tested)
    samples = [*learned, *held_out]
    details = _details(potential, uncertainty, samples)
    ratios = np.concatenate([each.deviations / each.sizes for each in details])
    # The guard is for what is unlike the data. How well those were learned is for the run's verdict.
    limit = MEANINGLESS * max(1, np.quantile(ratios, _NOISIEST))
    potential.uncertainty = dataclasses.replace(
        uncertainty,
        limit=np.array([limit], np.float32),
        energy_scales=_energy_scales(samples, details, len(learned)).astype(np.float32),
    )


def _with_forces(graphs: Sequence[Graph]) -> list[Graph]:
    return [each for each in graphs if each.frame.component_weights[each.neighbors.senders].any()]


def _estimator(potential: Potential, uncertainty: Uncertainty) -> Estimator:
    return Estimator(uncertainty, potential.statistics, potential.cutoff, potential.dtype)


def _details(potential: Potential, uncertainty: Uncertainty, samples: Sequence[_Sample]) -> list[Details]:
    estimator = _estimator(potential, uncertainty)
    return [estimator.details(each.surroundings) for each in samples]


def _samples(potential: Potential, graphs: Sequence[Graph]) -> list[_Sample]:
    frozen, samples, least = potential.frozen(), [], _LEAST_ERROR * potential.statistics.force_scale
    estimator = None
    for group in bounded_batches(graphs):
        batch, frames = potential.placed(Batch.of(group)), [each.frame for each in group]
        gradient = frozen.gradient(batch, ["features"])
        found = derive(batch, gradient)
        forces, energies = (each.numpy(force=True) for each in (found.forces, found.energy))
        around = Surroundings.of(batch, forces, gradient.outputs["features"])
        width = around.features[0].size + pair_features(potential.statistics)
        estimator = estimator or _estimator(potential, Uncertainty.unfitted(len(potential.elements), width))
        details = estimator.details(around)
        labels = np.concatenate(
            [np.where(each.component_weights > 0, np.asarray(each.forces, float), np.nan) for each in frames]
        )
        errors = forces - labels.astype(float)
        errors[(details.squared_forces < least**2) | (details.has_neighbors == 0)] = np.nan
        given = [each.energy if each.weight_of("energy") else None for each in frames]
        energy_errors = energies - np.array(given, float)
        samples.append(_Sample(around, estimator.results(around, "features")[0], errors, energy_errors))
    return samples


def _unscaled(potential: Potential, samples: Sequence[_Sample]) -> Uncertainty:
    """The noise is a ridge regression of the logarithm of the squared error over the leverage."""
    statistics, elements = potential.statistics, len(potential.elements)
    species = np.concatenate([each.surroundings.species for each in samples])
    features = np.concatenate([each.features for each in samples])
    posterior = _posterior(features, species, elements, pair_features(statistics))
    estimator = _estimator(potential, posterior)

    ridges = np.full(elements + 2 + features.shape[1], float(_NOISE_PRIOR_ATOMS))
    normal, target, rows = np.diag(ridges), np.zeros(len(ridges)), []
    normal[0, 0] = 1e-3
    for sample in samples:
        near, counts = sample.surroundings, np.isfinite(sample.errors).any(axis=1)
        details = estimator.details(near)
        inputs = np.column_stack([details.log_sizes, *estimator.results(near, "scores")])[counts]
        errors = np.nanmean(sample.errors[counts] ** 2, axis=1) / statistics.force_scale**2 + _LEAST_ERROR**2
        wanted = np.log(errors / details.leverages[counts]) - inputs[:, 0]
        rows.append(np.column_stack([np.ones(len(inputs)), np.eye(elements)[near.species[counts]], inputs]))
        normal += rows[-1].T @ rows[-1]
        normal[range(elements + 2, len(ridges)), range(elements + 2, len(ridges))] += _NOISE_RIDGE * len(
            inputs
        )
        target += rows[-1].T @ wanted
    weights = _solved(normal, target)
    fitted = np.concatenate([each @ weights for each in rows])
    return _with(
        posterior,
        noise_weights=weights[1 + elements :],
        noise_offsets=weights[0] + weights[1 : 1 + elements],
        noise_range=np.quantile(fitted, [0, _NOISIEST]) if len(fitted) else np.zeros(2),
    )


def _with(uncertainty: Uncertainty, **arrays: Any) -> Uncertainty:
    return dataclasses.replace(
        uncertainty, **{name: np.array(each, np.float32) for name, each in arrays.items()}
    )


def _posterior(features: np.ndarray, species: np.ndarray, elements: int, pairs: int) -> Uncertainty:
    """The last `pairs` of the features are the pairs'.

    The horizon follows the usual leverage of a new atom, which is one unless the training atoms are too few
    to span the features.
    """
    by_element = [features[species == element].astype(float) for element in range(elements)]
    counts = np.array([max(len(own), 1) for own in by_element])
    centers = np.array([own.sum(axis=0) for own in by_element]) / counts[:, None]
    scatters = [(own - center).T @ (own - center) for own, center in zip(by_element, centers, strict=True)]
    shared = np.sum(scatters, axis=0) / len(species)
    variances = shared.diagonal() + 1e-6 * np.mean(features**2, dtype=float) + 1e-12
    variances[-pairs:] = variances[-pairs:].mean()
    ridges = variances * np.where(np.arange(len(variances)) < len(variances) - pairs, _RIDGE, _PAIR_RIDGE)
    least = _FEW_RIDGE * np.exp(-len(species) / _RARE) * variances
    whitening, means, left_out = [], [], []
    for own, center, scatter, count in zip(by_element, centers, scatters, counts, strict=True):
        borrowed = _SHARED_ATOMS * np.exp(-count / _RARE)
        precision = scatter + borrowed * shared + np.diag(count * ridges + least)
        root = torch.linalg.cholesky(torch.from_numpy(precision), upper=True)
        inverse = ops.solve(root, torch.eye(len(root), dtype=root.dtype)).numpy()
        leverages = np.square((own - center) @ inverse).sum(axis=1) + 1 / count
        means.append(leverages.mean() if len(own) else 1.0)
        whitening.append(inverse / means[-1] ** 0.5)
        # An atom that is left out leaves `shared` too.
        unexplained = 1 - leverages - (leverages - 1 / count) * borrowed / len(species)
        left_out.append(leverages / np.maximum(unexplained, 1e-6) / means[-1])
    usual = max(1.0, float(np.quantile(np.concatenate(left_out), 0.95)) / 5)  # that is 2 to 5 in large sets
    arrays = {"centers": centers, "whitening": whitening, "least_leverages": 1 / counts / means}
    return _with(
        Uncertainty.unfitted(*centers.shape), **arrays, deviations=variances**0.5, horizon=[_HORIZON * usual]
    )


def _scaled(potential: Potential, unscaled: Uncertainty, samples: Sequence[_Sample]) -> Uncertainty:
    """So that the 90% interval holds that many of the errors, if there are any."""
    errors = np.concatenate([each.errors for each in samples])
    if not (counts := np.isfinite(errors).any(axis=1)).any():
        return unscaled
    found = Details(*np.hstack(_details(potential, unscaled, samples))[:, counts])
    guesses, leverages, sizes = found.deviations, found.usual, found.sizes
    species = np.concatenate([each.surroundings.species for each in samples])[counts]
    errors = np.maximum(np.abs(errors[counts]), _LEAST_ERROR * potential.statistics.force_scale) / _HALF_WIDTH
    logarithms = np.log(np.nanmean(errors**2, axis=1) ** 0.5 / guesses)
    inputs = np.column_stack([leverages, np.eye(len(unscaled.scales))[species]])
    centered = inputs - inputs.mean(axis=0)
    weights = _solved(centered.T @ centered + _PRIOR_ATOMS * np.eye(inputs.shape[1]), logarithms @ centered)
    needed = errors / np.maximum(
        1 - errors / sizes[:, None], 0.1
    )  # which levelling off turns into the errors
    factor = np.nanquantile(needed / (guesses * np.exp(inputs @ weights))[:, None], _COVERAGE)
    return _with(unscaled, scales=factor * np.exp(weights[1:]), slope=weights[:1])


def _energy_scales(samples: Sequence[_Sample], details: Sequence[Details], learned: int) -> np.ndarray:
    """[3], from the deviations of the forces. The samples after the `learned` ones are held out.

    All frames choose how the error grows with the number of atoms, and those held out its size.
    """
    errors = np.concatenate([each.energy_errors for each in samples])
    usual = np.median(np.concatenate([each.deviations for each in details]))
    shapes = [(common, floor) for common in _COMMON_PARTS for floor in (0, usual)]

    def guesses(common: float, floor: float) -> np.ndarray:
        scales = np.array([_SHORT, _SHORT * common, floor])
        parts = (
            energy_deviations(
                own.deviations, own.sizes, own.has_neighbors, one.surroundings.frame_of_atom, scales
            )
            for one, own in zip(samples, details, strict=True)
        )
        return np.concatenate([*parts]) / _SHORT

    by_shape = np.array([guesses(*each) for each in shapes])
    if not (counts := np.isfinite(errors) & (by_shape[0] > 0)).any():
        return np.zeros(3)
    ratios = np.abs(errors[counts]) / by_shape[:, counts] + 1e-9
    best = np.argmin(np.log(ratios.mean(axis=1)) - np.log(ratios).mean(axis=1))  # the likeliest
    is_held_out = np.flatnonzero(counts) >= sum(len(each.energy_errors) for each in samples[:learned])
    ratios, (common, floor) = ratios[best], shapes[best]
    tested = ratios[is_held_out] if is_held_out.any() else ratios
    # Energies are too few for a quantile. This is a normal distribution's deviation, plus its own error.
    # A few held-out frames that do better than the training frames do so by chance.
    length = np.sqrt(np.pi / 2) * max(tested.mean() * (1 + len(tested) ** -0.5), ratios.mean())
    return np.array([length, length * common, floor])


def _solved(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return ops.solve(torch.from_numpy(matrix), torch.from_numpy(vector[:, None])).numpy()[:, 0]
