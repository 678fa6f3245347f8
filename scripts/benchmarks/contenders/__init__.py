"""The modules that run in each toolkit's own environment.

A `NAME_toolkit` has `build(frames, size)`, which returns an ASE calculator for structures like `frames`.
A `NAME_trainer` has `train(training, validation, folder, seconds)`, which runs the toolkit's own command.
"""

TIMED_CUTOFF = 5.0  # Å, of the peers' calculators; ours takes what its preset gives, which is never less
