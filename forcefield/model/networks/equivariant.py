"""The built-in network: equivariant message passing with many-body products. It reads from the top down.

Features are [atoms, (degree + 1)², channels]. A rule gets each operand as a list of its segments, and stands
for every row and channel.
"""

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from forcefield.data.batch import Batch
from forcefield.data.frame import Frame
from forcefield.model.blocks import elements, prior, radial, routes, spline, version1
from forcefield.model.blocks.builder import Builder, FusedModel, activation, built
from forcefield.model.blocks.coupling import Path, couple, coupling_paths
from forcefield.model.blocks.edges import Edges, describe_edges, with_own_powers
from forcefield.model.long_range import electrostatics
from forcefield.model.settings import MOST_DESCRIPTORS, Architecture
from forcefield.model.statistics import Statistics
from ops.forms import Buffer, Expression, Symbols, View, form, forms, rsqrt, total

_COPIES = 2  # of the convolution's output that enter the product
_INNER_DEGREE = 2  # of the product's first stage, unless messages go higher
_RADIAL_RATE, _PRODUCT_RATE, _READOUT_RATE = 0.5, 3.75, 0.25  # multipliers of the learning rate
_BINDING_RATE = 0.5  # the same, within the readout
_FEW_ELEMENTS = 4  # more share their splines, which then learn more slowly
_PRODUCT_STD = 1.5  # of its weights at the start
_GATHERED_SIZE = 0.3  # the root mean square of each convolution's output at the start
_SATURATION = 3.0  # the inverse of the mean square that damped features tend to
_OUTPUT_SATURATION = 0.3  # the same for a layer's output
_OWN = 0.3  # the factor on an element's own weights, beside those that it shares
_SKIP = 0.5  # the weight of an atom's own features, beside what it gathers


class Degrees(NamedTuple):
    """The highest degree of a layer's features at each stage."""

    incoming: int
    gathered: int
    outgoing: int


def describe(builder: Builder, architecture: Architecture) -> None:
    """From elements and edge vectors to each atom's energy above that of a bound atom of its element."""
    channels, last = architecture.channels, architecture.layers - 1
    edges = describe_edges(builder, architecture.max_degree)
    functions = radial.hidden_features(builder, architecture.layers)

    layers: list[Buffer] = []
    for number in range(architecture.layers):
        name, previous, message = (
            f"layer{number}",
            layers[-1] if layers else None,
            architecture.message_degree,
        )
        degrees = Degrees(message * (number > 0), architecture.max_degree, message * (number < last))
        if previous is None:
            sent, own = embedding(builder, edges, channels)
        else:
            sent = builder.linear(f"{name}_send", previous, channels).at(builder.senders)
            own = builder.linear(f"{name}_own", previous, channels)
            edges = with_own_powers(builder, edges, routes.highest_power(degrees.gathered, degrees.incoming))
        gathered = convolution(builder, name, degrees, sent, edges, functions[number])
        features = damped(gathered, _SATURATION, previous, routes.as_harmonics)
        features = many_body_product(builder, name, degrees, features, own)
        if architecture.version > 1:
            features = damped(features, _OUTPUT_SATURATION)
        layers.append(form(_plus, features=features, extra=previous) if 0 < number < last else features)
        builder.results[f"gathered{number}"] = form(routes.as_harmonics, polynomials=gathered)

    scalars = {"hidden": builder.linear("readout_hidden", layers[-1], channels)}
    scalars |= {f"layer{number}": each for number, each in enumerate(layers)}
    if architecture.version == 1:
        energies = version1.added_to(readout(builder, scalars, channels), builder, edges, architecture.cutoff)
    elif architecture.priors == "none":
        unit = builder.table("scales", builder.elements, 2).at(builder.species)
        energies = form(lambda x, unit: [x[0] * unit[0]], x=readout(builder, scalars, channels), unit=unit)
    else:
        unbound = prior.unbound_fractions(builder, edges)
        energies = prior.added_to(readout(builder, scalars, channels, unbound), unbound, builder, edges)
    builder.results["energies"] = energies
    builder.results["features"] = form(_readout_features, **scalars)  # type: ignore[arg-type]
    if architecture.electrostatics:
        builder.results["charge_terms"] = electrostatics.with_transfers(
            builder, edges, charge_terms(builder, scalars, channels), architecture.cutoff
        )
    else:
        builder.differentiate()


def embedding(builder: Builder, edges: Edges, channels: int) -> tuple[View, Buffer | None]:
    """What each edge's sender gives the first layer, and what an atom knows of its charge and spin."""
    by_element = builder.by_element("embedding", channels, own=_OWN).split(channels)
    if builder.states == 1:
        return by_element.at(edges.sender_species), None
    by_state = builder.weight("state_embedding", "states of elements", 2, channels)
    sent, own = forms(
        lambda element, state: [[element[0] + state[0]], [state[1]]],
        element=by_element.at(builder.species),
        state=by_state.at(builder.species_in_state),
    )
    return sent.at(builder.senders), own


def convolution(
    builder: Builder, name: str, degrees: Degrees, sent: View, edges: Edges, functions: Buffer
) -> Buffer:
    """Σ over neighbours of radial(distance) · (sent ⊗ direction), as polynomials.

    `functions` has a row per control point.
    """
    taken, channels = routes.edge_routes(degrees.gathered, degrees.incoming), sent.channels

    def normalised(points: Symbols) -> Symbols:
        return [each * routes.gaunt_factor(route) for each, route in zip(points, taken, strict=True)]

    def message(sent: Symbols, powers: Symbols, points: Symbols, basis: Symbols) -> Symbols:
        radials = [total(map(operator.mul, basis, points[at :: len(taken)])) for at in range(len(taken))]
        return routes.couple_along_edge(taken, radials, sent, powers)

    splines = builder.linear(f"{name}_radial", functions, len(taken) * channels, _radial_rate(builder))
    if degrees.incoming:  # otherwise all factors are one
        splines = form(normalised, points=splines.split(channels))
    return form(
        message,
        sent=sent,
        powers=edges.powers,
        points=splines.split(channels).at(edges.first_point, span=spline.SPAN),
        basis=edges.spline_basis,
        into=builder.receivers,
    )


def damped(
    features: Buffer,
    saturation: float,
    previous: Buffer | None = None,
    as_harmonics: Callable[[Symbols], Symbols] = list,
) -> Buffer:
    """`features`, shrunk as a whole where it is large, plus the atom's features from the layer before.

    Products would otherwise grow as a high power of an unusual surrounding's size. This bounds the energy.
    """
    width = features.width

    def mean_square(features: Symbols) -> Symbols:
        return [total(each * each for each in as_harmonics(features)) * (1 / width)]

    def shrunk(features: Symbols, size: Symbols, previous: Sequence[Expression] = ()) -> Symbols:
        factor = rsqrt(1 + saturation * size[0])
        return _plus([each * factor for each in as_harmonics(features)], previous, _SKIP)

    size = form(mean_square, features=features, sum_channels=True)
    return form(shrunk, features=features, size=size, previous=previous)


def many_body_product(
    builder: Builder, name: str, degrees: Degrees, gathered: Buffer, own: Buffer | None
) -> Buffer:
    """(a ⊗ b + a) ⊗ c + a, with a and c linear in `gathered`, and b = c plus the atom's `own` features.

    It is zero for an atom without neighbours.
    """
    channels, inner = gathered.row_shape[1], min(degrees.gathered, max(_INNER_DEGREE, degrees.outgoing))
    first = coupling_paths(inner, degrees.gathered, degrees.gathered)
    second = coupling_paths(degrees.outgoing, inner, degrees.gathered)

    rate = _product_rate(builder)

    def stage(paths: list[Path], weights: Symbols, left: Symbols, right: Symbols, a: Symbols) -> Symbols:
        terms = couple(paths, [rate * weight for weight in weights], left, right)
        return [term + each for term, each in zip(terms, a, strict=False)]

    def product(mixed: Symbols, weights: Symbols, own: Sequence[Expression] = ()) -> Symbols:
        a, c = mixed[::_COPIES], mixed[1::_COPIES]
        pairs = stage(first, weights[: len(first)], a, _plus(c, own, _SKIP), a)
        return stage(second, weights[len(first) :], pairs, c, a)

    mixed = builder.linear(f"{name}_mix", gathered, _COPIES * channels)
    weights = builder.by_element(
        f"{name}_product", len(first + second), channels, std=_PRODUCT_STD / _PRODUCT_RATE
    )
    return form(
        product, mixed=mixed.split(channels), weights=weights.split(channels).at(builder.species), own=own
    )


def readout(
    builder: Builder, scalars: Mapping[str, Any], channels: int, unbound: Buffer | None = None
) -> Buffer:
    """[atoms, 1]: a sum of the readout's features with weights per element, which start at zero.

    With the prior's `unbound` fractions, one more term corrects the binding energies.
    """

    def energy(weights: Symbols, unbound: Sequence[Expression] = (), **scalars: Symbols) -> Symbols:
        features = [*_readout_features(**scalars), *(_BINDING_RATE * (1 - each) for each in unbound)]
        return [total(map(operator.mul, weights, features)) * (_READOUT_RATE * channels**-0.5)]

    count = len(scalars) + (unbound is not None)
    weights = builder.by_element("readout", count * channels, std=0.0, own=_OWN).split(channels)
    return form(energy, weights=weights.at(builder.species), unbound=unbound, **scalars, sum_channels=True)


def charge_terms(builder: Builder, scalars: Mapping[str, Any], channels: int) -> Buffer:
    """[atoms, 4], for electrostatics. Each has a constant part, which is all that a lone atom keeps."""
    count, rates = len(scalars) + 1, electrostatics.TERM_RATES

    def terms(weights: Symbols, **scalars: Symbols) -> Symbols:
        features = [*_readout_features(**scalars), 1]
        sums = (total(map(operator.mul, weights[at * count :], features)) for at in range(len(rates)))
        return [each * (rate * channels**-0.5) for each, rate in zip(sums, rates, strict=True)]

    weights = builder.weight("heads", "elements", len(rates) * count, channels, std=0.1)
    return form(terms, weights=weights.at(builder.species), **scalars, sum_channels=True)


def _radial_rate(builder: Builder) -> float:
    return _RADIAL_RATE * (_FEW_ELEMENTS / max(builder.descriptors, _FEW_ELEMENTS)) ** 0.5


def _product_rate(builder: Builder) -> float:
    return _PRODUCT_RATE * max(builder.descriptors, 1) ** -0.5  # a step moves the weights of every descriptor


def rate_ratio(name: str, parent: Builder, child: Builder) -> float:
    """By which the weights of that name must grow, for a child with more elements to be the same function."""
    rate = {"radial": _radial_rate, "product": _product_rate}.get(name.rpartition("_")[2])
    return rate(parent) / rate(child) if rate else 1.0


def _readout_features(hidden: Symbols, **layers: Symbols) -> Symbols:
    """The scalars of one hidden layer on the last, and those of every layer."""
    return [activation(hidden[0]), *(layer[0] for layer in layers.values())]


def _plus(features: Symbols, extra: Sequence[Expression], weight: float = 1) -> Symbols:
    """`extra` may end at a lower degree."""
    sums = [each + weight * other for each, other in zip(features, extra, strict=False)]
    return sums + features[len(sums) :]


def builder_of(architecture: Architecture, statistics: Statistics) -> Builder:
    count = len(statistics.numbers)
    descriptors = min(count, MOST_DESCRIPTORS) * (architecture.version > 1)
    return built(describe, architecture, count, statistics.group_count, len(statistics.states), descriptors)


class EquivariantNetwork(FusedModel):
    """The weights and the tables for `describe`."""

    gains: Tensor  # [layers] of the convolutions, set once before training
    descriptors: Tensor  # [elements, descriptors]

    def __init__(self, architecture: Architecture, statistics: Statistics, seed: int = 0) -> None:
        super().__init__(builder_of(architecture, statistics), seed)
        self.architecture, self.statistics = architecture, statistics
        self.cutoff, self.is_local = architecture.cutoff, not architecture.electrostatics
        self.has_fragments = architecture.version == 1  # see `electrostatics`
        self.register_buffer("gains", torch.ones(architecture.layers, dtype=torch.float32))
        self.prior: prior.Prior | version1.Prior = version1.Prior.of(statistics)
        if architecture.version > 1:
            self.prior = prior.Prior.of(statistics)
            self.register_buffer(
                "descriptors", torch.tensor(elements.descriptors(statistics.numbers)).float()
            )
        if architecture.priors == "none":
            self.set_prior(bindings=np.zeros(len(statistics.numbers)))
        if self.is_local:
            self.receptive_field = architecture.layers * architecture.cutoff
        else:
            self.heads = ("features", "charges", "dipole", "charge_excess")

    def tables(self) -> Mapping[str, np.ndarray | Tensor]:
        cutoff, statistics, version = self.cutoff, self.statistics, self.architecture.version
        tables: dict[str, Any] = self.prior.tables(cutoff, statistics)
        tables["charges"] = electrostatics.table(statistics.numbers, self.has_fragments, version)
        if version == 1:
            grids, knots = version1.splines(cutoff, statistics)
            return tables | {"spline_grids": grids} | radial.tables(knots / cutoff, cutoff, self.gains)
        tables |= {"spline_grids": spline.grids(cutoff, statistics), "descriptors": self.descriptors[:, None]}
        return tables | radial.tables(
            radial.even_knots(statistics.group_count**2), Architecture.cutoff, self.gains
        )

    @property
    def bindings(self) -> np.ndarray:
        return self.prior.bindings

    def set_bindings(self, bindings: np.ndarray, is_known: np.ndarray) -> None:
        self.set_prior(bindings=bindings)

    def set_prior(self, **changes: Any) -> None:
        self.prior = dataclasses.replace(self.prior, **changes)
        self.forget_tables()

    @torch.no_grad()
    def set_gains(self, batch: Batch) -> None:
        """So that each layer's features have a useful size on structures like these."""
        for layer in range(len(self.gains)):
            if (size := self.run(batch, f"gathered{layer}")[0].square().mean().sqrt()) > 0:
                self.gains[layer] *= _GATHERED_SIZE / size
                self.forget_tables()

    def forward(self, batch: Batch) -> Mapping[str, Tensor]:
        if self.is_local:
            return super().forward(batch)
        local, outputs = self._with_electrostatics(batch)
        return outputs | {"energies": local + outputs["energies"]}

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        terms = super().terms(batch)
        if not self.is_local:
            terms["electrostatics"] = self._with_electrostatics(batch)[1]["energies"]
        return terms

    def _with_electrostatics(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The short-range energies, and the heads with the electrostatic energies."""
        local, terms, features = self.run(batch, "energies", "charge_terms", "features")
        outputs = electrostatics.outputs(
            batch, terms, self.cutoff, self.statistics.force_scale, self.architecture.version
        )
        return local.view(-1), outputs | {"features": features}

    def check(self, frame: Frame) -> None:
        if not self.is_local:
            electrostatics.check(frame, self.cutoff)
