"""What a potential takes from its data, where that needs the inside of its network."""
