"""Scatters and gathers for torch tensors, differentiable to every order."""

from ops.nd import gather_nd, scatter_nd, scatter_nd_add

__all__ = ["gather_nd", "scatter_nd", "scatter_nd_add"]
