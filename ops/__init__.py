"""Scatters, gathers and their kin for torch tensors, right at every order of derivative."""

from ops.along_axis import (
    put_along_axis,
    put_along_axis_,
    scatter_add,
    scatter_add_,
    scatter_reduce,
    scatter_reduce_,
    take_along_axis,
)
from ops.cumulative import cummax, cummin
from ops.linalg import solve
from ops.nd import gather_nd, scatter, scatter_, scatter_nd, scatter_nd_add, scatter_nd_add_

__all__ = [
    "cummax",
    "cummin",
    "gather_nd",
    "put_along_axis",
    "put_along_axis_",
    "scatter",
    "scatter_",
    "scatter_add",
    "scatter_add_",
    "scatter_nd",
    "scatter_nd_add",
    "scatter_nd_add_",
    "scatter_reduce",
    "scatter_reduce_",
    "solve",
    "take_along_axis",
]
