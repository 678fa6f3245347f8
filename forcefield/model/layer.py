"""One round of message passing: a convolution over the edges, then a many-body product on each atom."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from forcefield.model import spline
from forcefield.model.blueprint import Blueprint, Symbols
from forcefield.model.coupling import Path, couple, coupling_paths
from forcefield.model.harmonics import component_count, spherical_harmonics
from ops.forms import Buffer, Expression, Form, Operand, inverse_root, total

_COPIES = 3  # of the convolution's output that enter the product, which so reaches four-body terms
_INNER_DEGREE = 2  # of the product's first stage; higher ones cost time and gained nothing


@dataclass(frozen=True)
class Degrees:
    """The highest degree of a layer's features at each stage."""

    incoming: int
    edge: int
    gathered: int
    outgoing: int


@dataclass(frozen=True)
class EdgeInputs:
    harmonics: Buffer  # [edges, components]
    spline_weights: Buffer  # [edges, spline.SPAN]
    radial: Buffer  # [knots, 1, width]


def edge_geometry(vectors: Buffer, rulers: Buffer, pieces: Buffer, max_degree: int) -> list[Buffer]:
    """The harmonics and spline weights of `vectors` [edges, 3]; `spline` makes the other two inputs."""

    def rule(vector: Symbols, ruler: Symbols, piece: Symbols) -> list[Symbols]:
        square = total(each * each for each in vector)
        inverse_length = inverse_root(square)
        x, y, z = (each * inverse_length for each in vector)
        fraction = spline.position(square * inverse_length, ruler) - piece[0]
        return [spherical_harmonics(x, y, z, max_degree), spline.point_weights(fraction)]

    inputs = [Operand(each.width, channelled=False) for each in (vectors, rulers, pieces)]
    outputs = [Operand(size, channelled=False) for size in (component_count(max_degree), spline.SPAN)]
    return Form(inputs, outputs, rule)(vectors, rulers, pieces)


def convolution(
    blueprint: Blueprint, name: str, degrees: Degrees, features: Buffer, edges: EdgeInputs, gain: Buffer
) -> Buffer:
    """Σ over neighbours of gain · radial(distance) · (features ⊗ harmonics): [atoms, components, channels].

    `features` has a row per atom, or per element; `gain` is [elements, 1].
    """
    paths = coupling_paths(degrees.gathered, degrees.incoming, degrees.edge)

    def rule(
        sent: Symbols, angular: Symbols, points: Symbols, shares: Symbols, gain: Symbols
    ) -> list[Symbols]:
        shares = [share * gain[0] for share in shares]
        radial = [total(map(operator.mul, shares, points[path :: len(paths)])) for path in range(len(paths))]
        return [couple(paths, radial, sent, angular)]

    receiver, sender, sender_element, table_row = range(4)
    source = sender if features.rows == "atoms" else sender_element
    form = Form(
        inputs=[
            Operand(component_count(degrees.incoming), source),
            Operand(edges.harmonics.width, channelled=False),
            Operand(len(paths), table_row, span=spline.SPAN),
            Operand(spline.SPAN, channelled=False),
            Operand(1, sender_element, channelled=False),
        ],
        outputs=[Operand(component_count(degrees.gathered), receiver)],
        rule=rule,
        channels=blueprint.channels,
    )
    table = blueprint.linear(f"{name}_radial", edges.radial, len(paths) * blueprint.channels)
    indices = (blueprint.receivers, blueprint.senders, blueprint.sender_species, blueprint.table_rows)
    inputs = (features, edges.harmonics, table, edges.spline_weights, gain)
    return form(*inputs, indices=indices, rows="atoms")[0]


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
