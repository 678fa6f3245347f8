"""The network of the pretrained models: Nequix (Koker et al., arXiv:2508.16067). It reads from the top down.

Each degree has its own count of channels, so features are one buffer [atoms, 2 · degree + 1, channels] for
each. The functions of distance are small networks. They run on an even grid, and edges read splines of them.
"""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import pydantic
import torch

from forcefield.model.blocks import spline
from forcefield.model.blocks.builder import Builder, FusedModel, built
from forcefield.model.blocks.coupling import Path, coupling_paths, with_harmonics
from forcefield.model.blocks.harmonics import spherical_harmonics
from forcefield.model.blocks.prior import cubed
from forcefield.model.networks.own import binding_radii
from forcefield.model.statistics import Statistics
from forcefield.storage.schema import STRICT, Settings, between
from ops.forms import (
    Buffer,
    Expression,
    Index,
    Symbols,
    View,
    block_linear,
    form,
    forms,
    rsqrt,
    sigmoid,
    total,
)

NEIGHBORS = 40  # a sum of messages is divided by the root of this

_PIECES = 256  # of a spline; half as many are off by 15 meV/Å in N₂
_POINTS = _PIECES + spline.SPAN - 1
_SILU_GAIN = 1.6765621  # gives a mean square of one on a million quantiles of the normal distribution
_EPSILON = 1e-12  # under the root of a layer's norm
_RATE, _RADIAL_RATE = 1.0, 1.0  # multipliers of the learning rate


@pydantic.dataclasses.dataclass(frozen=True, config=STRICT)
class Shape(Settings):
    cutoff: Annotated[float, between(1, 20)]  # Å
    channels: Annotated[
        tuple[Annotated[int, between(1, 1024)], ...], pydantic.Field(min_length=1, max_length=5)
    ]
    inputs: Annotated[int, between(1, 1024)]  # channels of the first layer's messages
    layers: Annotated[int, between(2, 8)]
    basis_functions: Annotated[int, between(1, 16)]
    radial_width: Annotated[int, between(1, 1024)]
    radial_layers: Annotated[int, between(1, 8)]
    envelope_power: Annotated[float, between(2, 12)]


class Layer(NamedTuple):
    """Its counts of channels by degree, and its products of features (left) with harmonics (right)."""

    name: str
    incoming: tuple[int, ...]
    outgoing: tuple[int, ...]
    paths: list[Path]

    @property
    def mixed(self) -> tuple[int, ...]:
        """Before the gate, where the scalars are followed by one for each other channel."""
        return sum(self.outgoing), *self.outgoing[1:]


class Edges(NamedTuple):
    receiver_species: Buffer
    sender_species: Buffer
    distances: Buffer  # Å
    piece: Buffer  # of the splines
    spline_basis: Buffer  # [spline.SPAN]
    harmonics: Buffer


class Grid(NamedTuple):
    """Where the radial networks run: at the splines' control points, and one step beyond either end."""

    samples: Buffer  # [points + 2, basis functions]
    first_sample: Index  # [points], of the three around each
    mask: Buffer  # [points, 1]


def layers_of(shape: Shape) -> list[Layer]:
    """The first takes scalars, and the last gives scalars."""
    counts = [(shape.inputs,), *[shape.channels] * (shape.layers - 1), shape.channels[:1]]
    return [
        Layer(f"layer{at}", old, new, coupling_paths(len(new) - 1, len(old) - 1, len(shape.channels) - 1))
        for at, (old, new) in enumerate(itertools.pairwise(counts))
    ]


def describe(builder: Builder, shape: Shape) -> None:
    """From elements and edge vectors to each atom's energy above that of a bound atom of its element."""
    edges, features = describe_edges(builder, shape), list[Buffer]()
    grid = Grid(
        builder.table("samples", _POINTS + 2, shape.basis_functions),
        builder.index("first_sample", _POINTS),
        builder.table("mask", _POINTS, 1),
    )
    zeros = form(lambda species: [0 * species[0]], species=builder.species)
    for layer in layers_of(shape):
        sent, kept = passed_on(builder, layer, features) if features else embedding(builder, layer, edges)
        functions, mixed = radial_features(builder, layer.name, shape, grid), dict(enumerate(kept))
        for source, each in enumerate(sent):
            for degree, gathered in convolution(builder, layer, source, each, edges, functions).items():
                terms = NEIGHBORS * sum(layer.incoming[p.left] for p in layer.paths if p.result == degree)
                name, outputs = f"{layer.name}_mix{source}to{degree}", layer.mixed[degree]
                mixed[degree] = _linear(builder, name, gathered, outputs, degree, terms, mixed.get(degree))
        features = gated(builder, layer, [mixed[degree] for degree in range(len(mixed))], zeros)
    learned = _linear(builder, "readout", features[0], 1)
    builder.results["energies"] = with_free_atoms(builder, learned, edges, shape.cutoff)
    builder.results["features"] = form(lambda x: x, x=features[0])
    builder.differentiate()


def describe_edges(builder: Builder, shape: Shape) -> Edges:
    def geometry(vector: Symbols) -> list[Symbols]:
        square = total(each * each for each in vector)
        x, y, z = (each * rsqrt(square) for each in vector)
        distance = square * rsqrt(square)
        piece, basis = spline.piece_at(distance * (_PIECES / shape.cutoff), _PIECES)
        return [[distance], [piece], basis, spherical_harmonics(x, y, z, len(shape.channels) - 1)]

    ends: Any = {
        "receiver": builder.species.at(builder.receivers),
        "sender": builder.species.at(builder.senders),
    }
    return Edges(
        *forms(lambda receiver, sender: [receiver, sender], **ends), *forms(geometry, vector=builder.vectors)
    )


def embedding(builder: Builder, layer: Layer, edges: Edges) -> tuple[list[View], list[Buffer]]:
    """What each edge's sender gives the first layer, and what each atom keeps, by its element and state."""

    def scaled(element: Symbols, state: Any = (0,)) -> Symbols:
        return [(element[0] + state[0]) * (_RATE * layer.incoming[0] ** -0.5)]

    sent, kept = (
        builder.weight(f"{layer.name}_{name}0", "elements", 1, counts[0], std=1 / _RATE)
        for name, counts in (("send", layer.incoming), ("skip", layer.mixed))
    )
    state = None
    if builder.states > 1:
        state = builder.weight("states", "states of elements", 1, layer.mixed[0]).at(builder.species_in_state)
    own = form(scaled, element=kept.at(builder.species), state=state)
    return [form(scaled, element=sent).at(edges.sender_species)], [own]


def passed_on(builder: Builder, layer: Layer, features: Sequence[Buffer]) -> tuple[list[View], list[Buffer]]:
    """The same for a later layer, by degree."""
    sent, kept = (
        [
            _linear(builder, f"{layer.name}_{name}{at}", features[at], count, at)
            for at, count in enumerate(counts)
        ]
        for name, counts in (("send", layer.incoming), ("skip", layer.mixed))
    )
    return [each.at(builder.senders) for each in sent], kept


def radial_features(builder: Builder, name: str, shape: Shape, grid: Grid) -> Buffer:
    """[points, 1, width]: the control points of splines through the last hidden layer of a radial network."""

    def control_point(samples: Symbols, mask: Symbols) -> Symbols:
        before, here, after = samples
        return [(8 * here - before - after) * (mask[0] * (1 / 6))]  # exact for cubics

    hidden = grid.samples
    for depth in range(shape.radial_layers):
        mapped = _linear(builder, f"{name}_radial{depth}", hidden, shape.radial_width, rate=_RADIAL_RATE)
        hidden = form(lambda x: [_silu(x[0])], x=mapped)
    return form(control_point, samples=hidden.at(grid.first_sample, span=3), mask=grid.mask)


def convolution(
    builder: Builder, layer: Layer, source: int, sent: View, edges: Edges, functions: Buffer
) -> dict[int, Buffer]:
    """Σ over neighbours of radial(distance) · (sent ⊗ harmonics), by degree. Paths keep their channels."""
    paths = [path for path in layer.paths if path.left == source]
    degrees, channels = sorted({path.result for path in paths}), sent.channels

    def message(sent: Symbols, harmonics: Symbols, points: Symbols, basis: Symbols) -> list[Symbols]:
        products: dict[int, list[Symbols]] = {degree: [] for degree in degrees}
        for at, path in enumerate(paths):
            radial = total(map(operator.mul, basis, points[at :: len(paths)]))
            if path.left < path.result:  # the factor goes where there are fewer components
                products[path.result].append(with_harmonics(path, [radial * x for x in sent], harmonics))
            else:
                products[path.result].append([radial * x for x in with_harmonics(path, sent, harmonics)])
        return [[*itertools.chain(*zip(*each, strict=True))] for each in products.values()]

    name = f"{layer.name}_points{source}"
    points = _linear(builder, name, functions, len(paths) * channels, rate=_RADIAL_RATE)
    gathered = forms(
        message,
        sent=sent,
        harmonics=edges.harmonics,
        points=points.split(channels).at(edges.piece, span=spline.SPAN),
        basis=edges.spline_basis,
        into=[builder.receivers] * len(degrees),
    )
    return dict(zip(degrees, gathered, strict=True))


def gated(builder: Builder, layer: Layer, mixed: Sequence[Buffer], zeros: Buffer) -> list[Buffer]:
    """Normalised as a whole, times a gain per channel, and then each channel times a function of a scalar."""
    unit = math.gcd(*layer.outgoing)  # of channels, in which all degrees fit one form
    operands: Any = {f"degree{degree}": each.split(unit) for degree, each in enumerate(mixed)}

    def mean_square(**parts: Symbols) -> Symbols:
        sums = (total(x * x for x in part) * (2 * at + 1) ** -2 for at, part in enumerate(parts.values()))
        return [total(sums) * (1 / len(parts))]

    def gate(size: Symbols, **parts: Symbols) -> list[Symbols]:
        factor, values = rsqrt(size[0] + _EPSILON), [*parts.values()]
        scalars, *others = (
            [x * (gain * factor) for x, gain in zip(part, itertools.cycle(gains))]
            for part, gains in zip(values, values[len(mixed) :], strict=False)
        )
        activations = (_SILU_GAIN * _silu(each) for each in scalars)
        kept, *gates = ([*itertools.islice(activations, count // unit)] for count in layer.outgoing)
        return [
            kept,
            *([*map(operator.mul, x, itertools.cycle(by))] for x, by in zip(others, gates, strict=True)),
        ]

    size = form(mean_square, **operands, sum_channels=True)
    for degree, channels in enumerate(layer.mixed):
        gains = builder.weight(f"{layer.name}_gain{degree}", 1, channels)
        operands[f"gains{degree}"] = gains.split(unit).at(zeros)
    return forms(gate, size=size, **operands)


def with_free_atoms(builder: Builder, learned: Buffer, edges: Edges, cutoff: float) -> Buffer:
    """[atoms, 1] eV. As in `OwnNetwork`, an atom tends to its free energy, if that is known, when alone."""

    def bond(distance: Symbols, receiver: Symbols, sender: Symbols) -> Symbols:
        ramp = cutoff - receiver[0] - sender[0]
        return [cubed((cutoff - distance[0]) * rsqrt(ramp * ramp))]

    def energy(bonds: Symbols, element: Symbols, learned: Any = (0,)) -> Symbols:
        _, binding, is_known = element
        return [learned[0] - is_known * cubed(1 - bonds[0]) * (learned[0] + binding)]

    table = builder.table("elements", builder.elements, 3)
    ends: Any = {"receiver": table.at(edges.receiver_species), "sender": table.at(edges.sender_species)}
    elements = table.at(builder.species)
    bonds = form(bond, distance=edges.distances, **ends, into=builder.receivers)
    builder.results["unbound"] = form(lambda bonds: [cubed(1 - bonds[0])], bonds=bonds)
    builder.results["priors"] = form(energy, bonds=bonds, element=elements)
    return form(energy, bonds=bonds, element=elements, learned=learned.split(0))


def _linear(
    builder: Builder,
    name: str,
    x: Buffer,
    outputs: int,
    degree: int = 0,
    terms: int = 0,
    onto: Buffer | None = None,
    rate: float = _RATE,
) -> Buffer:
    """Mix the channels of features of one degree, and divide by the root of their count, or of `terms`."""
    inputs = x.width // (2 * degree + 1)
    weight = builder.weight(name, 1, inputs, outputs, std=1 / rate)
    return block_linear(x, weight, [2 * degree + 1], rate * (terms or inputs) ** -0.5, onto)


def _silu(x: Expression) -> Expression:
    return x * sigmoid(x)


def builder_of(shape: Shape, statistics: Statistics) -> Builder:
    return built(describe, shape, len(statistics.numbers), 1, len(statistics.states), 0)


class Nequix(FusedModel):
    """The weights and the tables for `describe`."""

    def __init__(self, shape: Shape, statistics: Statistics, seed: int = 0) -> None:
        super().__init__(builder_of(shape, statistics), seed)
        self.shape, self._numbers = shape, statistics.numbers
        self.cutoff, self.receptive_field = shape.cutoff, shape.layers * shape.cutoff
        self._bindings, self.is_known = np.zeros(len(self._numbers)), np.zeros(len(self._numbers), bool)

    @property
    def bindings(self) -> np.ndarray:
        return self._bindings

    def set_bindings(self, bindings: np.ndarray, is_known: np.ndarray) -> None:
        self._bindings, self.is_known = bindings, self.is_known | is_known
        self.forget_tables()

    def tables(self) -> Mapping[str, np.ndarray]:
        """The radial networks take Bessel functions times a polynomial that vanishes at the cutoff."""
        cutoff, power, orders = (
            self.cutoff,
            self.shape.envelope_power,
            1 + np.arange(self.shape.basis_functions),
        )
        x = np.abs(np.arange(_POINTS + 2) - 2)[:, None] / _PIECES
        envelope = 1 - x**power * (1 + power * (1 - x) + power * (power + 1) / 2 * (1 - x) ** 2)
        return {
            "samples": 2 * np.pi / cutoff**2 * orders * np.sinc(orders * x) * envelope,
            "first_sample": np.arange(_POINTS),
            # The value and two derivatives vanish at the cutoff.
            "mask": (np.arange(_POINTS) < _PIECES)[:, None].astype(float),
            "elements": np.column_stack([binding_radii(self._numbers, cutoff), self.bindings, self.is_known]),
        }

    @torch.no_grad()
    def for_elements(self, statistics: Statistics, sources: np.ndarray) -> "Nequix":
        """The same function for the elements at the places `sources`. A new state starts as no change."""
        child, old = Nequix(self.shape, statistics), self.builder
        rows: dict[object, np.ndarray] = {
            "elements": sources,
            "states of elements": np.add.outer(np.arange(old.states) * old.elements, sources).ravel(),
        }
        for name, weight in child.weights.items():
            weight.zero_()
            if name in self.weights:
                kept = self.weights[name][rows.get(old.weights[name].rows, slice(None))]
                weight[: len(kept)] = kept
        child.set_bindings(self.bindings[sources], self.is_known[sources])
        return child
