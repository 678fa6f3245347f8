"""Getting a model the data that it lacks."""
