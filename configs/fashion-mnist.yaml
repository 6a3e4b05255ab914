# A small CNN on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence).
#   scripts/python scripts/idx_to_hdf5.py [FOLDER_OF_IDX_FILES]
#   build/bin/orchestrate -c configs/fashion-mnist.yaml -s 2 -e 3
data:
  train: ../data/fashion-mnist/train.h5
  valid: ../data/fashion-mnist/test.h5
  inputs: [{dataset: images, scale: 0.0039216, shape: [1, 28, 28]}]
  targets: [labels]

model:
  layers:
    - conv2d: {out: 16, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: 2
    - conv2d: {out: 32, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: 2
    - flatten
    - linear: 128
    - relu
    - linear: 10

train:
  shards: 2
  epochs: 3
  batch_size: 64
  loss: cross_entropy
  optimizer: {name: adam, lr: 3e-3}
  schedule: cosine
