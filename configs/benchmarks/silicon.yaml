# mlearn Si (Zuo et al., J. Phys. Chem. A 124, 731), as extended XYZ with stress in ASE's convention.
data:
  train: ../../datasets/mlearn/Si_train.xyz.xz
  test: ../../datasets/mlearn/Si_test.xyz.xz
training:
  minutes: 2
output: ../../runs/benchmarks/silicon
