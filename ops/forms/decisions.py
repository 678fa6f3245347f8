"""Computing a form's discrete values once: its floors, its steps and the verdict of its guard.

Each kernel fuses and rounds in its own way. A derivative that computed them again could land on the other
side of a boundary, and so belong to another piece of the function. So a form stores them in further
outputs, which its derivatives of every order read.
"""

import functools
from dataclasses import replace

from ops.forms.expression import DISCRETE, ONE, Expression, evaluation_order, load, substituted
from ops.forms.flow import Buffer
from ops.forms.program import Operand, Program


class Decisions(Buffer):
    """Holds such values. Nothing is differentiated by it."""


def storing(program: Program) -> Program:
    """`program` with the further outputs."""
    order = evaluation_order(formula for formulas in program.formulas for formula in formulas)
    outputs, formulas = program.outputs, program.formulas
    if values := tuple(node for node in order if node.kind in DISCRETE):
        # An output without channels would be their sum.
        outputs += (Operand(len(values), channelled=program.channels > 1),)
        formulas += (values,)
    if program.guard is not None:  # a skipped item keeps its zero
        outputs += (Operand(1, channelled=False),)
        formulas += ((ONE,),)
    return replace(program, outputs=outputs, formulas=formulas)


@functools.cache
def reading(program: Program, count: int) -> Program:
    """A `storing` program that takes its `count` further outputs as further inputs instead."""
    own, first = len(program.outputs) - count, len(program.inputs)
    loads: dict[Expression, Expression] = {
        node: load(position, segment)
        for position, nodes in enumerate(program.formulas[own:], start=first)
        for segment, node in enumerate(nodes)
        if node.kind in DISCRETE
    }
    return Program(
        inputs=program.inputs + program.outputs[own:],
        outputs=program.outputs[:own],
        formulas=tuple(substituted(formulas, loads) for formulas in program.formulas[:own]),
        channels=program.channels,
        guard=None if program.guard is None else load(first + count - 1, 0),
    )
