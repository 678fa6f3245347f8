"""What a potential takes from its data outside gradient descent."""
