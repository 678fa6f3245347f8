"""Judging a model by its predictions."""
