# `scripts/build all` builds the plugin, and `scripts/python scripts/idx_to_hdf5.py` writes the data.
data:
  train: ../../data/fashion-mnist/train*.h5
  valid: ../../data/fashion-mnist/test.h5
  inputs: [{dataset: images, scale: 0.0039216}]
  targets: [labels]
model:
  plugin:
    file: ../../build/examples/residual_mlp.so
    options: {width: 256, classes: 10}
train:
  loss: model
  metrics: [accuracy]
  epochs: 3
