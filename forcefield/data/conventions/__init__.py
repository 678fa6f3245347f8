"""How a file's entries become labels: their keys, units and signs."""
