"""Differentiable scatter and gather operations for torch."""
