"""Forms as Triton kernels."""
