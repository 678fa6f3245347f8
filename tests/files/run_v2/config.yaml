data:
  train: frames.xyz
  validation: 0.25
model:
  channels: 2
  layers: 1
  max_degree: 1
output: .
training:
  batch_size: 2
  epochs: 4
  learning_rate: 0.01
  optimizer: soap
  threads: 1
