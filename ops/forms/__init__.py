"""Fused gather-multiply-scatter operations, as generated kernels and as plain references.

Describe a computation by applying `Form`s and `block_linear` to symbolic `Buffer`s, then run it on
tensors as a `Chain`.
"""

from ops.forms.chain import Chain
from ops.forms.expression import Expression, exponential, floor, inverse_root, positive_part, total
from ops.forms.flow import Buffer, Index, Key
from ops.forms.form import Form
from ops.forms.gradient import gradient
from ops.forms.linear import block_linear
from ops.forms.program import Operand

__all__ = [
    "Buffer",
    "Chain",
    "Expression",
    "Form",
    "Index",
    "Key",
    "Operand",
    "block_linear",
    "exponential",
    "floor",
    "gradient",
    "inverse_root",
    "positive_part",
    "total",
]
