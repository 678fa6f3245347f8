"""What the layers and the repulsion need to know of each edge."""

from dataclasses import dataclass

from forcefield.model import spline
from forcefield.model.blueprint import Blueprint, Symbols, plain
from forcefield.model.harmonics import component_count, spherical_harmonics
from ops.forms import Buffer, Form, inverse_root, total


@dataclass(frozen=True)
class Edges:
    """Each buffer has a row per edge."""

    pairs: Buffer  # the receiver's species times the number of elements, plus the sender's
    sender_species: Buffer
    distances: Buffer  # Å
    table_rows: Buffer  # the first control point of the edge's piece of its spline
    spline_weights: Buffer  # [spline.SPAN]
    harmonics: Buffer  # [components]


def describe_edges(blueprint: Blueprint, rulers: Buffer, max_degree: int) -> Edges:
    """`rulers` [pairs, spline.RULER_WIDTH] comes from `spline.rulers`."""

    def pair_rule(receiver: Symbols, sender: Symbols) -> list[Symbols]:
        return [[receiver[0] * blueprint.elements + sender[0]], sender]

    def rule(vector: Symbols, ruler: Symbols) -> list[Symbols]:
        square = total(each * each for each in vector)
        inverse_length = inverse_root(square)
        x, y, z = (each * inverse_length for each in vector)
        row, weights = spline.locate(square * inverse_length, ruler)
        return [[square * inverse_length], [row], weights, spherical_harmonics(x, y, z, max_degree)]

    pairs, sender_species = Form([plain(1, 0), plain(1, 1)], [plain(1)] * 2, pair_rule)(
        blueprint.species, blueprint.species, indices=(blueprint.receivers, blueprint.senders)
    )
    outputs = [plain(width) for width in (1, 1, spline.SPAN, component_count(max_degree))]
    form = Form([plain(3), plain(spline.RULER_WIDTH, 0)], outputs, rule)
    return Edges(pairs, sender_species, *form(blueprint.vectors, rulers, indices=[pairs]))
