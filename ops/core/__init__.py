"""The few primitives that every public op is made of, with their derivatives."""
