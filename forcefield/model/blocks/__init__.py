"""The parts that fused networks are built from."""
