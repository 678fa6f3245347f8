"""One round of message passing: a convolution over the edges, then a many-body product on each atom."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from forcefield.model import spline
from forcefield.model.blueprint import Blueprint, Symbols, plain
from forcefield.model.coupling import Path, couple, couple_along_edge, coupling_paths, edge_routes
from forcefield.model.edges import Edges
from forcefield.model.harmonics import component_count
from ops.forms import Buffer, Expression, Form, Operand, inverse_root, total

_COPIES = 2  # of the convolution's output that enter the product; a third cost time and gained nothing
_INNER_DEGREE = 2  # of the product's first stage, unless messages go higher
_RADIAL_PACE, _PRODUCT_PACE = 0.5, 3.75
_PRODUCT_SIZE = 1.5  # of its weights at the start
_SATURATION = 3.0  # the inverse of the mean square that damped features tend to
_KEPT_SHARE = 0.5  # of an atom's own features, beside what it gathers


@dataclass(frozen=True)
class Degrees:
    """The highest degree of a layer's features at each stage."""

    incoming: int
    gathered: int
    outgoing: int


def convolution(
    blueprint: Blueprint, name: str, degrees: Degrees, features: Buffer, edges: Edges, radial: Buffer
) -> Buffer:
    """Σ over neighbours of radial(distance) · (features ⊗ harmonics): [atoms, components, channels].

    `features` has a row per atom, or per element; `radial` [knots, 1, width] has one per control point.
    """
    routes = edge_routes(degrees.gathered, degrees.incoming)

    def rule(sent: Symbols, angular: Symbols, points: Symbols, shares: Symbols) -> list[Symbols]:
        weights = [total(map(operator.mul, shares, points[at :: len(routes)])) for at in range(len(routes))]
        return [couple_along_edge(routes, weights, sent, angular)]

    receiver, sender, table_row = range(3)
    form = Form(
        inputs=[
            Operand(component_count(degrees.incoming), sender),
            plain(edges.harmonics.width),
            Operand(len(routes), table_row, span=spline.SPAN),
            plain(spline.SPAN),
        ],
        outputs=[Operand(component_count(degrees.gathered), receiver)],
        rule=rule,
        channels=blueprint.channels,
    )
    table = blueprint.linear(f"{name}_radial", radial, len(routes) * blueprint.channels, _RADIAL_PACE)
    senders = blueprint.senders if features.rows == "atoms" else edges.sender_species
    indices = (blueprint.receivers, senders, edges.table_rows)
    return form(features, edges.harmonics, table, edges.spline_weights, indices=indices, rows="atoms")[0]


def damped(gathered: Buffer, state: Buffer | None) -> Buffer:
    """`gathered`, shrunk as a whole where it is large, plus the atom's `state` from the layer before.

    The products that follow would otherwise grow as a high power of an unusual surrounding's size.
    """
    segments, channels = gathered.row_shape

    def mean_square(features: Symbols) -> list[Symbols]:
        return [[total(each * each for each in features) * (1 / gathered.width)]]

    def rule(features: Symbols, size: Symbols, kept: Sequence[Expression] = ()) -> list[Symbols]:
        factor = inverse_root(1 + _SATURATION * size[0])
        return [_plus([each * factor for each in features], kept, _KEPT_SHARE)]

    (size,) = Form([Operand(segments)], [plain(1)], mean_square, channels)(gathered)
    inputs = {gathered: Operand(segments), size: plain(1)}
    if state is not None:
        inputs[state] = Operand(state.row_shape[0])
    return Form([*inputs.values()], [Operand(segments)], rule, channels)(*inputs)[0]


def many_body_product(
    blueprint: Blueprint, name: str, degrees: Degrees, gathered: Buffer, own: Buffer | None
) -> Buffer:
    """(a ⊗ b + a) ⊗ c + a, with a and c linear in `gathered`, and b = c plus the atom's `own` features.

    The result, [atoms, components, channels], is zero for an atom without neighbours.
    """
    inner = min(degrees.gathered, max(_INNER_DEGREE, degrees.outgoing))
    first = coupling_paths(inner, degrees.gathered, degrees.gathered)
    second = coupling_paths(degrees.outgoing, inner, degrees.gathered)

    def stage(paths: list[Path], weights: Symbols, left: Symbols, right: Symbols, a: Symbols) -> Symbols:
        terms = couple(paths, [_PRODUCT_PACE * weight for weight in weights], left, right)
        return [term + each for term, each in zip(terms, a, strict=False)]

    def rule(mixed: Symbols, weights: Symbols, own: Sequence[Expression] = ()) -> list[Symbols]:
        a, c = mixed[::_COPIES], mixed[1::_COPIES]
        b = _plus(c, own, _KEPT_SHARE)
        pairs = stage(first, weights[: len(first)], a, b, a)
        return [stage(second, weights[len(first) :], pairs, c, a)]

    mixed = blueprint.linear(f"{name}_mix", gathered, _COPIES * blueprint.channels)
    paths = len(first) + len(second)
    weights = blueprint.weight(
        f"{name}_product", "elements", paths, blueprint.channels, spread=_PRODUCT_SIZE / _PRODUCT_PACE
    )
    inputs = {mixed: Operand(_COPIES * component_count(degrees.gathered)), weights: Operand(paths, index=0)}
    if own is not None:
        inputs[own] = Operand(component_count(degrees.incoming))
    form = Form([*inputs.values()], [Operand(component_count(degrees.outgoing))], rule, blueprint.channels)
    return form(*inputs, indices=[blueprint.species])[0]


def added(state: Buffer, previous: Buffer) -> Buffer:
    segments, channels = state.row_shape
    form = Form([Operand(segments)] * 2, [Operand(segments)], lambda new, old: [_plus(new, old, 1)], channels)
    return form(state, previous)[0]


def _plus(features: Symbols, extra: Sequence[Expression], share: float) -> Symbols:
    """`extra` may end at a lower degree."""
    sums = [each + share * other for each, other in zip(features, extra, strict=False)]
    return sums + features[len(sums) :]
