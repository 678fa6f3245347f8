"""Computing an uncertainty, as a chain of forms. So LAMMPS's pair style runs the same definition.

`uncertainty.py` explains the method. A mean over an atom's neighbours is half its own value, and half a
mean of theirs that favours the nearest.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from forcefield.data.batch import Batch
from forcefield.data.neighbors import Neighbors
from forcefield.data.properties import Prediction
from forcefield.model.blocks.builder import Builder, built
from forcefield.model.blocks.elements import bond_lengths
from forcefield.model.statistics import Statistics
from forcefield.model.uncertainty import (
    MEANINGLESS,
    PAIR_CENTERS,
    Uncertainty,
    Version1Uncertainty,
    energy_deviations,
    partners_of,
)
from ops.forms import (
    Buffer,
    Expression,
    Key,
    Replay,
    Symbols,
    exponential,
    form,
    forms,
    is_positive,
    logarithm,
    minimum,
    relu,
    rsqrt,
    total,
)

FORCE_FLOOR = 0.1  # of the typical force, below which errors no longer shrink with the forces

_PAIR_WIDTH = 0.2  # bond lengths
_CONTACT, _BOND = 0.9, 1.1  # bond lengths, within which the prior repels and a pair has been bonded
_UNSEEN = 0.9  # of the shortest distance in the data, for a pair that is no bond there
_REACH, _CROWDED = 0.005, 2.5  # the fewest and the most contacts per atom around one that is exempt
_FEW = 0.3  # such pairs for each contact, which squeezing a bond may bring about
_STRONG = 2.0  # typical forces, with which two atoms in contact are pushed apart
# No real bond is pushed or pulled by more than this many eV/Å over the fourth power of its relative length.
_STEEPEST, _WILD_PAIRS = 100.0, 10.0  # one that is counts as so many pairs that are too close
_WILD = 4.0  # standard deviations of a feature, beyond which the noise stays as it is
_USUAL = 2.0  # the logarithm of a leverage, beyond which held-out frames say nothing
_UNTRAINED = 30.0  # the deviation over the predicted force, if no label had one
_HUGE, _TINY = 1e15, 1e-30  # which keep float32 finite, as a network of version 1 or a user's has no bound


class Surroundings(NamedTuple):
    """Some atoms, and what the model predicts for them."""

    species: np.ndarray  # [atoms]
    frame_of_atom: np.ndarray  # [atoms]
    neighbors: Neighbors
    forces: np.ndarray  # [atoms, 3] eV/Å
    features: np.ndarray  # [atoms, ...], the readout's

    @classmethod
    def of(cls, batch: Batch, forces: np.ndarray, features: torch.Tensor) -> "Surroundings":
        tensors = batch.species, batch.frame_of_atom, batch.receivers, batch.senders, batch.vectors
        species, frames, *edges = (each.numpy(force=True) for each in tensors)
        return cls(species, frames, Neighbors(*edges), forces, features.numpy(force=True))


class Details(NamedTuple):
    """Each is [atoms]."""

    deviations: np.ndarray  # eV/Å, of a force component under the posterior, which has no bound
    leverages: np.ndarray
    usual: np.ndarray  # their logarithm, within the range that held-out frames cover
    squared_forces: np.ndarray  # of a component, as a mean over the neighbours
    log_sizes: np.ndarray  # the logarithm of those over the typical, with a floor
    sizes: np.ndarray  # eV/Å, of the forces there and in the data
    has_neighbors: np.ndarray  # one or zero


class _Layout(NamedTuple):
    cutoff: float
    features: int  # of the readout
    kind: Literal["scaled", "unscaled", "version 1"]


def describe(builder: Builder, layout: _Layout) -> None:
    """The result "guard" has each atom's uncertainty and its limit in eV/Å, and one if it is exempt."""
    forces, results = builder.table("forces", "atoms", 3), builder.results
    elements = builder.table("elements", builder.elements, 10).at(builder.species)
    weights, sums, counts = _pairs(builder, layout.cutoff, form(lambda x: x, x=forces))
    joined = builder.table("features", "atoms", layout.features)
    if layout.kind != "version 1":
        joined = form(_joined, own=joined, counts=counts.split(0))
    width = joined.width
    centers = builder.table("centers", builder.elements, width).split(width).at(builder.species)
    centered = form(lambda x, center: [x[0] - center[0]], x=joined.split(width), center=centers)
    results["features"] = form(lambda x: x, x=joined.split(width))
    whitening = builder.table("whitening", builder.elements, width * width).split(width).at(builder.species)
    whitened = form(lambda x, rows: [total(map(operator.mul, x, rows))], x=centered.split(0), rows=whitening)
    results["whitened"] = form(lambda x: x, x=whitened)

    def own_values(squares: Symbols, element: Symbols, sums: Symbols, force: Symbols) -> Symbols:
        return [
            minimum(squares[0] + element[1], _HUGE),
            *sums[1:],
            minimum(_dot(force, force) * (1 / 3), _HUGE),
        ]

    # A force depends on the neighbours' energies, and these on theirs, so most of these are means over both.
    squares = form(lambda x: [x[0] * x[0]], x=whitened, sum_channels=True)
    once = _mean(
        builder, form(own_values, squares=squares, element=elements, sums=sums, force=forces), weights, sums
    )
    twice = _mean(builder, form(lambda x: x[:-1], x=once), weights, sums)

    def scores(x: Symbols, noise: Symbols) -> Symbols:
        return [_clipped(x[0] * noise[0], _WILD)]

    noise = builder.table("noise", builder.elements, 2 * width).split(width).at(builder.species)
    results["scores"] = form(scores, x=centered, noise=noise)
    fitted = form(
        lambda x, noise: [scores(x, noise)[0] * noise[1]], x=centered, noise=noise, sum_channels=True
    )
    rule = functools.partial(_judged, layout.kind)
    results["guard"], results["details"] = forms(
        rule, once=once, twice=twice, sums=sums, fitted=fitted, element=elements
    )


def _pairs(builder: Builder, cutoff: float, forces: Buffer) -> tuple[Buffer, Buffer, Buffer]:
    """Each edge's weight in a mean; each atom's sum of those, and its counts of contacts and of neighbours.

    The contacts are bonds squeezed beyond the data, those of them that are pushed apart, and other pairs that
    are too close. The neighbours [atoms, partners, distances] are counted by element and distance.
    """

    def edge(vector: Symbols, pair: Symbols, receiver: Symbols, sender: Symbols) -> list[Symbols]:
        (per_bond, closest, unseen, strong), square = pair, _dot(vector, vector)
        inverse, fading = rsqrt(square), 1 - square * cutoff**-2
        bonds, weight = square * inverse * per_bond, fading * inverse * inverse
        push = _dot([*map(operator.sub, sender, receiver)], vector) * inverse
        is_close = is_positive(closest - bonds)
        steepness = push * (bonds * bonds) * (bonds * bonds)
        is_wild = is_close * is_positive(steepness * steepness - _STEEPEST**2)
        others = is_positive(unseen - bonds) + is_wild * _WILD_PAIRS
        contacts = [is_close, is_close * is_positive(push - strong), others]
        return [[weight * weight], [bonds, fading * fading], [weight * weight, *contacts]]

    def counted(place: Symbols, partner: Symbols, center: Symbols) -> Symbols:
        gap = (place[0] - center[0]) * (1 / _PAIR_WIDTH)
        return [each * (place[1] * exponential(-0.5 * minimum(gap * gap, 120))) for each in partner]

    pairs, senders = forms(
        lambda receiver, sender: [[receiver[0] * builder.elements + sender[0]], sender],
        receiver=builder.species.at(builder.receivers),
        sender=builder.species.at(builder.senders),
    )
    weights, places, sums = forms(
        edge,
        vector=builder.vectors,
        pair=builder.table("pairs", builder.elements**2, 4).at(pairs),
        receiver=forces.at(builder.receivers),
        sender=forces.at(builder.senders),
        into=(None, None, builder.receivers),
    )
    partner = builder.table("partners", builder.elements, partners_of(builder.elements)).at(senders)
    center = (
        builder.table("distances", builder.elements, len(PAIR_CENTERS)).split(len(PAIR_CENTERS)).at(senders)
    )
    return weights, sums, form(counted, place=places, partner=partner, center=center, into=builder.receivers)


def _joined(own: Symbols, counts: Symbols) -> Symbols:
    return [*own, *(each for at in range(len(PAIR_CENTERS)) for each in counts[at :: len(PAIR_CENTERS)])]


def _mean(builder: Builder, values: Buffer, weights: Buffer, sums: Buffer) -> Buffer:
    def halves(own: Symbols, others: Symbols, sums: Symbols) -> Symbols:
        return [minimum((a + _quotient(b, sums[0])) * 0.5, _HUGE) for a, b in zip(own, others, strict=True)]

    sent = values.split(values.width).at(builder.senders)
    others = form(lambda x, weight: [x[0] * weight[0]], x=sent, weight=weights, into=builder.receivers)
    return form(halves, own=values, others=others.split(0), sums=sums)


def _judged(
    kind: str, once: Symbols, twice: Symbols, sums: Symbols, fitted: Symbols, element: Symbols
) -> list[Symbols]:
    """The guard's three numbers, and the fields of `Details`."""
    typical, _, share, scale, slope, by_size, offset, lowest, highest, per_horizon = element
    (leverage, squeezed, repelled, others), squared, is_near = twice, once[-1], is_positive(sums[0])
    size = _root(squared + typical * typical)
    log_size, log_leverage = (
        logarithm(_quotient(squared, typical * typical) + FORCE_FLOOR**2),
        logarithm(leverage + _TINY),
    )
    usual = _clipped(log_leverage, _USUAL)
    log_noise = by_size * log_size + fitted[0] + offset
    log_noise = log_noise + relu(lowest - log_noise) - relu(log_noise - highest)
    deviation = typical * exponential(0.5 * (log_noise + log_size + log_leverage))
    is_exempt = is_positive(repelled - _REACH) * is_positive(repelled - others * (1 / _FEW))
    is_exempt *= is_positive(_CROWDED - squeezed)
    if kind == "scaled":
        linear, quadratic = (
            _quotient(deviation * scale * exponential(slope * usual), size),
            leverage * per_horizon,
        )
        deviation = size * _root(linear * linear + quadratic * quadratic)
        force = _saturated(deviation, size)
    elif kind == "unscaled":  # only symmetry is known, by which a force vanishes
        force, is_exempt = _saturated(_UNTRAINED * _root(squared), size), 0 * is_exempt
    else:
        force = scale * exponential(0.8 * log_leverage + 0.15 * log_size)
    details = [is_near * deviation, leverage, usual, squared, log_size, size, is_near]
    return [[is_near * force, share * size, is_exempt], details]


def _saturated(deviation: Expression, size: Expression) -> Expression:
    """The posterior grows without bound, but the network does not, so an error stays below the `size`."""
    return size * _quotient(deviation, size + deviation)


def _dot(left: Sequence[Expression], right: Sequence[Expression]) -> Expression:
    return total(map(operator.mul, left, right))


def _quotient(numerator: Expression, positive: Expression) -> Expression:
    return numerator * rsqrt(positive + _TINY) * rsqrt(positive + _TINY)


def _root(value: Expression) -> Expression:
    return value * rsqrt(value + _TINY)


def _clipped(value: Expression, limit: float) -> Expression:
    return -minimum(-minimum(value, limit), limit)


class Estimator:
    """An uncertainty, ready to be computed on the CPU in that precision."""

    def __init__(
        self,
        uncertainty: Uncertainty | Version1Uncertainty,
        statistics: Statistics,
        cutoff: float,
        dtype: torch.dtype,
    ) -> None:
        self._uncertainty, tables = uncertainty, _tables(uncertainty, statistics)
        kind: Any = "version 1"
        if isinstance(uncertainty, Uncertainty):
            kind = "scaled" if uncertainty.scales.any() else "unscaled"
        layout = _Layout(cutoff, uncertainty.readout_features(statistics), kind)
        self.builder = builder = built(describe, layout, len(statistics.numbers), 1, 1, 0)
        self._fixed = {
            (key := builder.tables[name]): torch.tensor(each, dtype=dtype).reshape(int(key.rows), -1)
            for name, each in tables.items()
        }
        self.replay: Callable[..., Replay] = functools.cache(
            lambda *names: builder.chain(names).replay(self._fixed)
        )

    def __call__(
        self, around: Surroundings, with_features: bool, exchange: Callable[[np.ndarray], None] | None = None
    ) -> Prediction:
        """NumPy arrays of the uncertainty's `properties` and `auto_limits`, and perhaps `whitened_features`.

        A limit is infinite around a close contact that is repelled: a kind of bond that the data have,
        squeezed beyond them. However large its error, a strong repulsion leads back to the data. It does not
        where other pairs are too close as well, or all bonds, or where it is stronger than any real one.

        If some atoms are ghosts, `exchange` gives their rows of an array the values of their owners.
        """
        guard, details, *whitened = self.results(
            around, "guard", "details", *["whitened"] * with_features, exchange=exchange
        )
        forces, limits, is_exempt = guard.T.astype(np.float64, order="C")
        found = Prediction(force_uncertainty=forces, auto_limits=np.where(is_exempt, np.inf, limits))
        if whitened:
            found.whitened_features = whitened[0].astype(np.float32, copy=False)
        if isinstance(self._uncertainty, Uncertainty) and (scales := self._uncertainty.energy_scales).any():
            own = Details(*details.T.astype(np.float64))
            found.energy_uncertainty = energy_deviations(
                own.deviations, own.sizes, own.has_neighbors, around.frame_of_atom, scales
            )
        return found

    def details(self, around: Surroundings) -> Details:
        return Details(*self.results(around, "details")[0].T.astype(np.float64))

    def results(self, around: Surroundings, *names: str, exchange: Any = None) -> list[np.ndarray]:
        """Those of `describe`, each [atoms, ...]."""
        builder, near = self.builder, around.neighbors
        arrays: dict[Key, np.ndarray] = {
            builder.species: around.species,
            builder.receivers: near.receivers,
            builder.senders: near.senders,
            builder.vectors: near.vectors,
            builder.tables["forces"]: around.forces,
            builder.tables["features"]: around.features,
        }
        return self.replay(*names)(arrays, exchange)


def _tables(uncertainty: Uncertainty | Version1Uncertainty, statistics: Statistics) -> dict[str, np.ndarray]:
    count, lengths, typical = (
        len(statistics.numbers),
        bond_lengths(statistics.numbers),
        statistics.force_scale,
    )
    closest = statistics.shortest_distances / lengths
    is_bond = closest <= np.maximum(_BOND, closest.min(axis=0))  # a metal's bonds may all be longer
    is_bond |= is_bond.T
    pairs = (
        1 / lengths,
        is_bond * np.minimum(closest, _CONTACT),
        ~is_bond * _UNSEEN * closest,
        _STRONG * typical,
    )
    fitted: list[Any] = [MEANINGLESS, uncertainty.scales, *np.zeros(6)]
    noise = np.zeros((2, uncertainty.centers.shape[1]))
    if isinstance(own := uncertainty, Uncertainty):
        fitted = [own.limit / (1 + own.limit), own.scales, own.slope, own.noise_weights[0], own.noise_offsets]
        fitted += [*own.noise_range, 1 / own.horizon]
        noise = np.array([1 / own.deviations, own.noise_weights[1:]])
    return {
        "elements": np.column_stack(np.broadcast_arrays(typical, uncertainty.least_leverages, *fitted)),
        "pairs": np.stack(np.broadcast_arrays(*pairs), axis=-1),
        "partners": np.eye(partners_of(count))[np.arange(count) % partners_of(count)],
        "distances": np.tile(PAIR_CENTERS, count),
        "centers": uncertainty.centers,
        "whitening": uncertainty.whitening,
        "noise": np.tile(noise.ravel(), count),
    }
