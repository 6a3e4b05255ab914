# CIFAR-10's binary version, unpacked into data/. `scripts/build all` builds the plugin.
data:
  plugin: ../../build/examples/cifar_records.so
  train: ../../data/cifar-10-batches-bin/data_batch_*.bin
  valid: ../../data/cifar-10-batches-bin/test_batch.bin
  inputs: [{dataset: images, standardize: true}]
  targets: [labels]
  augment: {flip: [1], crop: 28}
model:
  layers:
    - conv2d: {out: 32, kernel: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: 2
    - flatten
    - linear: 10
train:
  loss: cross_entropy
