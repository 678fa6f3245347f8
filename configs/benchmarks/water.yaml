# Liquid water, 192 atoms: the example data of DeePMD-kit (github.com/deepmodeling/deepmd-kit).
data:
  train: ../../datasets/water/data_[012]
  test: ../../datasets/water/data_3
training:
  minutes: 2
output: ../../runs/benchmarks/water
