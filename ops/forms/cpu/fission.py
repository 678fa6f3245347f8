"""Choosing which outputs of a form share a loop over the channels.

One loop computes everything once, but may hold far more values than there are registers. Moving those to
and from the stack can cost more than computing some of them again in a second loop.
"""

import itertools
from collections.abc import Collection, Sequence

from ops.forms.expression import DISCRETE, Expression, Kind
from ops.forms.program import Program

_SPILL_COST = 2.5  # instructions: a store and its loads


def loops(program: Program, varying: Collection[Expression], registers: int) -> list[list[int]]:
    """The outputs of each loop. `varying` are the nodes that differ between channels."""

    def cost(outputs: Sequence[int]) -> float:
        return _instructions([node for node in program.order(outputs) if node in varying], registers)

    whole = list(range(len(program.formulas)))
    # Two loops could round a discrete value differently.
    if len(whole) == 1 or len(varying) <= registers or any(node.kind in DISCRETE for node in varying):
        return [whole]
    choices = [[whole], *([[each for each in whole if each != alone], [alone]] for alone in whole)]
    return min(choices, key=lambda choice: sum(map(cost, choice)))


def _instructions(order: Sequence[Expression], registers: int) -> float:
    """A rough count. Most sums fuse with a product, and most loads with their use."""
    last_use = {argument: at for at, node in enumerate(order) for argument in node.arguments}
    changes = [0] * len(order)
    for at, node in enumerate(order):
        changes[at] += 1
        changes[last_use.get(node, at)] -= 1
    most_alive = max(itertools.accumulate(changes), default=0)
    return sum(node.kind == Kind.MULTIPLY for node in order) + _SPILL_COST * max(most_alive - registers, 0)
