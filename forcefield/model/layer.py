"""One round of message passing: a convolution over the edges, then a many-body product on each atom."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from forcefield.model import spline
from forcefield.model.blueprint import Blueprint, Symbols
from forcefield.model.coupling import Path, couple, couple_along_edge, coupling_paths, edge_routes
from forcefield.model.edges import Edges
from forcefield.model.harmonics import component_count
from ops.forms import Buffer, Expression, Form, Operand, total

_COPIES = 3  # of the convolution's output that enter the product, which so reaches four-body terms
_INNER_DEGREE = 2  # of the product's first stage; higher ones cost time and gained nothing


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
            Operand(edges.harmonics.width, channelled=False),
            Operand(len(routes), table_row, span=spline.SPAN),
            Operand(spline.SPAN, channelled=False),
        ],
        outputs=[Operand(component_count(degrees.gathered), receiver)],
        rule=rule,
        channels=blueprint.channels,
    )
    table = blueprint.linear(f"{name}_radial", radial, len(routes) * blueprint.channels)
    senders = blueprint.senders if features.rows == "atoms" else edges.sender_species
    indices = (blueprint.receivers, senders, edges.table_rows)
    return form(features, edges.harmonics, table, edges.spline_weights, indices=indices, rows="atoms")[0]


def many_body_product(
    blueprint: Blueprint, name: str, degrees: Degrees, gathered: Buffer, own: Buffer | None
) -> Buffer:
    """(a ⊗ b + a) ⊗ c + a, with a, b and c linear in `gathered` and the atom's `own` features added to b.

    The result, [atoms, components, channels], is zero for an atom without neighbours.
    """
    inner = min(degrees.gathered, max(_INNER_DEGREE, degrees.outgoing))
    first = coupling_paths(inner, degrees.gathered, degrees.gathered)
    second = coupling_paths(degrees.outgoing, inner, degrees.gathered)

    def stage(paths: list[Path], weights: Symbols, left: Symbols, right: Symbols, a: Symbols) -> Symbols:
        return [0.5 * term + each for term, each in zip(couple(paths, weights, left, right), a, strict=False)]

    def rule(mixed: Symbols, weights: Symbols, own: Sequence[Expression] = ()) -> list[Symbols]:
        a, b, c = (mixed[copy::_COPIES] for copy in range(_COPIES))
        b[: len(own)] = [each + 0.5 * extra for each, extra in zip(b, own, strict=False)]
        pairs = stage(first, weights[: len(first)], a, b, a)
        return [stage(second, weights[len(first) :], pairs, c, a)]

    mixed = blueprint.linear(f"{name}_mix", gathered, _COPIES * blueprint.channels)
    paths = len(first) + len(second)
    weights = blueprint.weight(f"{name}_product", blueprint.elements, paths, blueprint.channels)
    inputs = {mixed: Operand(_COPIES * component_count(degrees.gathered)), weights: Operand(paths, index=0)}
    if own is not None:
        inputs[own] = Operand(component_count(degrees.incoming))
    form = Form([*inputs.values()], [Operand(component_count(degrees.outgoing))], rule, blueprint.channels)
    return form(*inputs, indices=[blueprint.species])[0]
