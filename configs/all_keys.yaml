# Every key, at its default. Only data.train and output are required.
# Paths are relative to this file. null leaves a value to the rule beside it.

data:
  # A path, a glob, {path: ..., energy_unit: ...} with its own reader options, or a list of these.
  train: ../data/ethanol_train.xyz
  validation: 0.05        # a share of train, or sources as above
  test: {}                # sources, or named sets such as {hot: test_600K.xyz}; only for the closing table
  replay: null            # sources of earlier data to mix into fine-tuning; see docs/training.md
  reference_energies: {}  # of free atoms in eV, such as {H: -13.6}; else from isolated atoms, else fitted
  on_error: stop          # what an error in the checks before training does: stop | drop | ignore

  # Reader options for all sources. See docs/data.md.
  energy_key: null        # null: the one key that can be the label
  forces_key: null
  stress_key: null
  virial_key: null
  energy_unit: null       # eV | meV | kcal/mol | kJ/mol | Hartree | Ry; null: the file's or its format's
  length_unit: null       # Angstrom | Bohr | nm
  forces_unit: null       # such as Hartree/Bohr; null: energy over length
  stress_unit: null       # GPa | kbar | bar, among others
  pressure: false         # the stress has a pressure's sign
  flip_virial: false      # the virial is plus volume times stress
  gradients: false        # the stored forces are gradients
  species: null           # such as [O, H], for files with type numbers only

model:
  preset: default         # fast | default | accurate; the five settings below override it
  cutoff: null            # Å, of one layer; null: 5, or more for crystals of large atoms
  channels: 24
  layers: 2
  max_degree: 3           # of the spherical harmonics on the edges
  message_degree: 1       # of the features passed between layers
  electrostatics: false   # learned charges with their long-range energy; see docs/model.md
  priors: auto            # repulsion and binding beyond the data | none, for differences of two theories
  dispersion: null        # a functional, such as pbe, whose D3(BJ) the labels include | none; null: a parent's
  backend: auto           # auto: generated kernels | reference: plain torch operations, for checking

training:
  minutes: 10             # a wall-clock budget for all but compiling kernels
  epochs: null            # a budget in passes over the data instead, which makes a run repeatable
  batch_size: null        # frames per step; null: as many as have about 64 atoms, or more past 24 elements
  seed: 0
  optimizer: soap         # soap | adamw
  learning_rate: null     # at its peak; null: 0.1 for soap, 0.02 for adamw; a tenth in fine-tuning
  weight_decay: null      # null: 0.4% per epoch at the peak rate; none in fine-tuning
  energy_weight: 1.0      # of the three terms of the loss; see docs/training.md
  forces_weight: 1.0
  stress_weight: 0.05
  dipole_weight: 0.0      # of two more terms, with electrostatics
  charges_weight: 0.0
  threads: null           # null: one per core, up to 8
  deterministic: false    # on a GPU, the same weights in every run, more slowly; the CPU always is
  cuda_graphs: false      # on a GPU, replay each step as a CUDA graph; see docs/runs.md
  start_from: null        # a model file or a pretrained model's name; then leave out the keys of the shape
  tensorboard: false      # also log to tensorboard/ in the run's folder

device: auto              # auto: a CUDA GPU if there is one | cpu | cuda | cuda:N
output: ../runs/all_keys  # the run's folder
