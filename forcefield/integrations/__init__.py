"""Using a trained model from other programs."""
