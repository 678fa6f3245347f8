# Acetylacetone, PBE+D3 (Batatia et al., arXiv:2205.06643). scripts/download_data.py fetches it.
data:
  train: ../../datasets/acac/train_300K.xyz
  test:
    300K: ../../datasets/acac/test_MD_300K.xyz
    600K: ../../datasets/acac/test_MD_600K.xyz
training:
  minutes: 2
output: ../../runs/benchmarks/acac
