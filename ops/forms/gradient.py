"""A gradient that further steps can use.

Asking for it within a chain, rather than from autograd, lets one later backward pass serve both it and the
value.
"""

from dataclasses import dataclass

from ops.forms.flow import Buffer, gradients, is_input
from ops.forms.program import Operand
from ops.forms.step import Form


@dataclass(frozen=True, eq=False, kw_only=True)
class Gradient(Buffer):
    """Kernels compute it by its writers. The reference back end asks autograd instead."""

    of: Buffer
    by: Buffer


def gradient(output: Buffer, by: Buffer) -> Buffer:
    """The gradient of the sum of `output` with respect to the input `by`."""
    result = Gradient(by.rows, by.row_shape, of=output, by=by)
    (ones,) = Form([], [Operand(1)], lambda: [[1.0]], channels=output.width)(rows=output.rows)
    if is_input(by):
        gradients({output: ones}, [by], into={by: result})
    if not result.writers:
        raise ValueError("a gradient must be by an input that the output depends on")
    return result
