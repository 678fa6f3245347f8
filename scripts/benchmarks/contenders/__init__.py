"""Each module here builds one toolkit's calculator, and runs in that toolkit's own environment.

They share `build(frames, size)`, which returns an ASE calculator for structures like `frames`. Those that
can be trained here also have `Learner`.
"""
