# `scripts/python scripts/idx_to_hdf5.py` writes the data. The command runs in this file's directory.
worker:
  command: >-
    PYTHONPATH=../../python ../../scripts/python train.py
    ../../data/fashion-mnist/train.h5 ../../data/fashion-mnist/test.h5
data:
  train: {samples: 60000}
  valid: {samples: 10000}
train:
  epochs: 3
  batch_size: 64
  optimizer: {lr: 3e-3}
  schedule: cosine
merge:
  every: 100
