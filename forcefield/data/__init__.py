"""Labelled structures from files, in eV and Å."""

from forcefield.data.frame import Frame

__all__ = ["Frame"]
