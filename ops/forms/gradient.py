"""A gradient that further steps can use.

Asking for it within a chain, rather than from autograd, lets one later backward pass serve both it and the
value.
"""

from collections.abc import Sequence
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
    if not (found := gradients_of(output, [by])):
        raise ValueError("a gradient must be by an input that the output depends on")
    return found[by]


def gradients_of(output: Buffer, inputs: Sequence[Buffer]) -> dict[Buffer, Buffer]:
    """The same from one pass, for those of the `inputs` that `output` depends on."""
    results = {by: Gradient(by.rows, by.row_shape, of=output, by=by) for by in inputs if is_input(by)}
    (ones,) = Form([], [Operand(1)], lambda: [[1.0]], channels=output.width)(rows=output.rows)
    gradients({output: ones}, [*results], into=results)
    return {by: each for by, each in results.items() if each.writers}
