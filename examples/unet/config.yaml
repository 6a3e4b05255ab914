# prepare.py writes the model and the data.
data:
  train: ../../data/unet/scan-*.h5
  valid: {fraction: 0.2}
  inputs: [{dataset: scan, sample_axis: none, shape: [1, 24, 24, 24], standardize: true}]
  targets: [{dataset: labels, sample_axis: none}]
  augment: {flip: true, rotate: true, crop: 16}
model:
  torchscript: ../../data/unet/unet.pt
train:
  shards: 2
  epochs: 10
  batch_size: 2
  loss: {name: cross_entropy, weight: [1, 2, 2], ignore_index: 255}
  optimizer: {name: adam, lr: 1e-2}
  schedule: cosine
  metrics: [dice, recall]
  monitor: dice
