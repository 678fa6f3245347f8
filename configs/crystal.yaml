# Silicon carbide, labelled by GFN1-xTB. The manual's examples for crystals use this model.
data:
  train: ../data/crystal_train.xyz
  test: ../data/crystal_test.xyz
training:
  minutes: 0.5
output: ../runs/crystal
