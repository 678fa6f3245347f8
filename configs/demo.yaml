# Ethanol, labelled by GFN2-xTB. `make demo` runs this.
data:
  train: ../data/ethanol_train.xyz
  test: ../data/ethanol_test.xyz
training:
  minutes: 0.5
output: ../runs/demo
