"""The bookkeeping for describing a network: its inputs and its named weights, all as symbols."""

from dataclasses import dataclass
from typing import Literal

from ops.forms import Buffer, Expression, Index, Operand, block_linear, inverse_root

Symbols = list[Expression]
Rows = int | Literal["elements", "pairs of groups", "states of elements"]


def plain(width: int, index: int | None = None) -> Operand:
    """An operand without channels."""
    return Operand(width, index, channelled=False)


def activation(x: Expression) -> Expression:
    """Close to SiLU, scaled to keep about unit variance, and free of exponentials."""
    return x * (1 + x * inverse_root(x * x + 1)) * 0.85


@dataclass(frozen=True)
class Weight:
    buffer: Buffer
    spread: float  # the standard deviation of its random start
    rows: Rows


class Blueprint:
    """Weights are scaled where they are used, so one learning rate fits all.

    One that should learn at another `pace` is stored divided by it.
    """

    def __init__(self, elements: int, groups: int, states: int, channels: int) -> None:
        self.elements, self.groups, self.states, self.channels = elements, groups, states, channels
        self.weights: dict[str, Weight] = {}
        self.species = Buffer("atoms", (1,))
        self.receivers, self.senders = Index("edges", sorted_into="atoms"), Index("edges")
        self.vectors = Buffer("edges", (3,))

    def weight(self, name: str, rows: Rows, *row_shape: int, spread: float = 1.0) -> Buffer:
        counts = {
            "elements": self.elements,
            "pairs of groups": self.groups**2,
            "states of elements": self.states * self.elements,
        }
        count = rows if isinstance(rows, int) else counts[rows]
        self.weights[name] = Weight(Buffer(count, row_shape), spread, rows)
        return self.weights[name].buffer

    def linear(self, name: str, x: Buffer, outputs: int, pace: float = 1.0) -> Buffer:
        """Mix the channels of `x` [rows, (degree + 1)², channels], with one matrix per degree."""
        segments, inputs = x.row_shape
        blocks = range(1, 2 * round(segments**0.5), 2)
        weight = self.weight(name, len(blocks), inputs, outputs, spread=1 / pace)
        return block_linear(x, weight, blocks, pace * inputs**-0.5)
