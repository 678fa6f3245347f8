# rMD17 ethanol, split 01 (Christensen and von Lilienfeld, arXiv:2007.09593). scripts/download_data.py fetches it.
data:
  train: ../../datasets/rmd17/rmd17_ethanol_train_01.npz
  test: ../../datasets/rmd17/rmd17_ethanol_test_01.npz
training:
  minutes: 2
output: ../../runs/benchmarks/ethanol
