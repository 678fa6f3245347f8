"""Judging a model by its own dynamics, and getting it the data that it lacks."""
