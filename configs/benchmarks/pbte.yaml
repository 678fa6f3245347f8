# PbTe, from the examples of GPUMD (github.com/brucefan1983/GPUMD).
data:
  train: ../../datasets/pbte/train.xyz.xz
  test: ../../datasets/pbte/test.xyz.xz
training:
  minutes: 2
output: ../../runs/benchmarks/pbte
