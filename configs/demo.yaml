# Infers four parameters from synthetic 3-D density fields. scripts/demo makes the data and runs this.
data:
  train: ../data/synthetic-cosmology/synthetic-train-*.h5
  valid: ../data/synthetic-cosmology/synthetic-valid.h5
  inputs: [{dataset: 3Dmap, channels: last, transform: log1p, offset: -3.5}]
  targets: [unitPar]

model:
  layers:
    - conv3d: {out: 16, kernel: 3}
    - batch_norm
    - relu
    - conv3d: {out: 32, kernel: 2, stride: 2}
    - batch_norm
    - relu
    - adaptive_avg_pool: 1
    - flatten
    - linear: 64
    - relu
    - linear: 4

train:
  shards: 4
  epochs: 8
  batch_size: 16
  loss: mse
  optimizer: {name: adam, lr: 1e-2}
  schedule: cosine

merge:
  every: 8
