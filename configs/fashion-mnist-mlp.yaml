# A perceptron on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence).
#   scripts/python scripts/idx_to_hdf5.py [FOLDER_OF_IDX_FILES]
#   build/bin/orchestrate -c configs/fashion-mnist-mlp.yaml
data:
  train: ../data/fashion-mnist/train.h5
  valid: ../data/fashion-mnist/test.h5
  inputs: [{dataset: images, shape: [1, 28, 28], standardize: true}]
  targets: [labels]

model:
  layers: [flatten, linear: 256, relu, linear: 128, relu, linear: 10]

train:
  shards: 8
  epochs: 10
  batch_size: 64
  loss: cross_entropy
  optimizer: {name: adam, lr: 3e-3}
  schedule: cosine

merge:
  every: auto
