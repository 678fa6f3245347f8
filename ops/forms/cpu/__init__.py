"""Forms as SIMD kernels, run in tiles on threads."""
