# Clusters of carbonate solvents, labelled by xTB (github.com/imagdau/Tutorials).
data:
  train: ../../datasets/solvent/train_200.xyz.xz
  test: ../../datasets/solvent/test.xyz.xz
training:
  minutes: 2
output: ../../runs/benchmarks/solvent
