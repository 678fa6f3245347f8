"""Fused gather-multiply-scatter operations, as generated kernels and as plain references.

Describe a computation by applying `Form`s and `block_linear` to symbolic `Buffer`s, then run it on
tensors as a `Chain`.
"""

from ops.forms.chain import Chain
from ops.forms.cpu.replay import Replay
from ops.forms.expression import (
    Expression,
    exponential,
    floor,
    is_positive,
    logarithm,
    minimum,
    relu,
    rsqrt,
    sigmoid,
    total,
)
from ops.forms.flow import Buffer, Index, Key, View
from ops.forms.gradient import gradient, gradients_of
from ops.forms.linear import block_linear
from ops.forms.notation import Symbols, form, forms, scattered
from ops.forms.program import Operand
from ops.forms.step import Form

__all__ = [
    "Buffer",
    "Chain",
    "Expression",
    "Form",
    "Index",
    "Key",
    "Operand",
    "Replay",
    "Symbols",
    "View",
    "block_linear",
    "exponential",
    "floor",
    "form",
    "forms",
    "gradient",
    "gradients_of",
    "is_positive",
    "logarithm",
    "minimum",
    "relu",
    "rsqrt",
    "scattered",
    "sigmoid",
    "total",
]
