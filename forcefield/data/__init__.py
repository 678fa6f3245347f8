"""Labelled structures from files, in eV and Å."""

from forcefield.data.frame import Frame
from forcefield.data.reading import read

__all__ = ["Frame", "read"]
