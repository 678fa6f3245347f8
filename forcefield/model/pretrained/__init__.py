"""Published models: their names, and their files."""
