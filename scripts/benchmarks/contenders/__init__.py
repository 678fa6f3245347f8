"""Each module here builds one toolkit's calculator, and runs in that toolkit's own environment.

They share `build(frames, size)`, which returns an ASE calculator for structures like `frames`. Those that
can be trained here also have `Learner`.
"""

TIMED_CUTOFF = 5.0  # Å, of the peers' calculators; ours takes what its preset gives, which is never less
