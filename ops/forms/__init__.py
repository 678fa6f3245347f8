"""Fused gather-multiply-scatter operations, as generated kernels and as plain references."""

from ops.forms.expression import Expression, inverse_root, total
from ops.forms.form import Form
from ops.forms.linear import BlockLinear
from ops.forms.program import Operand

__all__ = ["BlockLinear", "Expression", "Form", "Operand", "inverse_root", "total"]
