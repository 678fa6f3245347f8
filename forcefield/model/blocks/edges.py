"""What the layers and the priors need to know of each edge."""

from typing import NamedTuple

from forcefield.model.blocks import spline
from forcefield.model.blocks.builder import Builder
from forcefield.model.blocks.routes import powers_of
from ops.forms import Buffer, Symbols, form, forms, rsqrt, total


class Edges(NamedTuple):
    """Each buffer has a row per edge."""

    pairs: Buffer  # the receiver's species times the number of elements, plus the sender's
    sender_species: Buffer
    distances: Buffer  # Å
    first_point: Buffer  # the row of the first control point under the edge's piece of its spline
    spline_basis: Buffer  # [spline.SPAN], the weights of those control points
    powers: Buffer  # [components], of the direction


def describe_edges(builder: Builder, max_degree: int) -> Edges:
    def geometry(vector: Symbols, grid: Symbols) -> list[Symbols]:
        square = total(each * each for each in vector)
        inverse_length = rsqrt(square)
        row, basis = spline.locate(square * inverse_length, grid)
        return [[square * inverse_length], [row], basis, _powers(vector, max_degree)]

    pairs, sender_species = forms(
        lambda receiver, sender: [[receiver[0] * builder.elements + sender[0]], sender],
        receiver=builder.species.at(builder.receivers),
        sender=builder.species.at(builder.senders),
    )
    grids = builder.table("spline_grids", "pairs", spline.GRID_WIDTH)
    return Edges(pairs, sender_species, *forms(geometry, vector=builder.vectors, grid=grids.at(pairs)))


def with_own_powers(builder: Builder, edges: Edges, max_degree: int) -> Edges:
    """For a further layer. The gradient of shared ones would be stored for all edges, between the layers."""
    return edges._replace(powers=form(lambda vector: _powers(vector, max_degree), vector=builder.vectors))


def _powers(vector: Symbols, max_degree: int) -> Symbols:
    inverse_length = rsqrt(total(each * each for each in vector))
    return powers_of([each * inverse_length for each in vector], max_degree)
