"""What a form computes, apart from how: its operands, its formulas, and the programs of its gradients."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from ops.forms.expression import ZERO, Expression, evaluation_order, load, vjp


@dataclass(frozen=True)
class Operand:
    """The layout of one tensor: [rows, segments, channels], or [rows, segments] if not `channelled`.

    Item `e` uses row `e`, or row `indices[index][e]` if `index` is given. An indexed operand may `span`
    several consecutive rows from there, whose segments the formulas see as one list.
    """

    segments: int
    index: int | None = None
    channelled: bool = True
    span: int = 1

    def __post_init__(self) -> None:
        if self.segments < 1 or self.span < 1 or (self.span > 1 and self.index is None):
            raise ValueError(f"{self} needs at least one segment and row, and an index to span rows")

    def row_shape(self, channels: int) -> tuple[int, ...]:
        return (self.segments, channels) if self.channelled else (self.segments,)

    def symbols(self, position: int) -> list[Expression]:
        return [load(position, segment) for segment in range(self.span * self.segments)]


@dataclass(frozen=True)
class Program:
    """For every item and channel, `formulas[o][s]` is added to segment `s` of output `o`.

    An input without channels is the same in all of them; an output without channels is their sum.
    The formulas may be skipped for an item whose `guard` is not positive, so they must be zero there.
    """

    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    formulas: tuple[tuple[Expression, ...], ...]
    channels: int
    guard: Expression | None = None
    milestones: tuple[Expression, ...] = ()  # parts of the formulas, in a good order to compute them

    def order(self, outputs: Iterable[int]) -> list[Expression]:
        """The nodes that these outputs need, each after its arguments."""
        roots = [formula for output in outputs for formula in self.formulas[output]]
        needed = set(evaluation_order(roots))
        return evaluation_order([*(each for each in self.milestones if each in needed), *roots])

    @property
    def index_count(self) -> int:
        return 1 + max(
            -1 if operand.index is None else operand.index for operand in self.inputs + self.outputs
        )


@functools.cache
def gradient_program(program: Program, given: tuple[int, ...], wanted: tuple[int, ...]) -> Program:
    """The program from the inputs and the gradients of the `given` outputs to those of the `wanted` inputs.

    A gather and a scatter-add are each other's transpose, so each gradient has its tensor's layout.
    """
    roots = [formula for output in given for formula in program.formulas[output]]
    cotangents = [
        symbol
        for position, output in enumerate(given, start=len(program.inputs))
        for symbol in program.outputs[output].symbols(position)
    ]
    adjoints, partial_sums = vjp(roots, cotangents)
    return Program(
        inputs=program.inputs + tuple(program.outputs[output] for output in given),
        outputs=tuple(program.inputs[position] for position in wanted),
        formulas=tuple(
            tuple(adjoints.get(symbol, ZERO) for symbol in program.inputs[position].symbols(position))
            for position in wanted
        ),
        channels=program.channels,
        guard=program.guard,
        milestones=tuple(partial_sums),
    )
