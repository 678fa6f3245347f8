"""Running a model on structures, and judging it by its predictions."""
