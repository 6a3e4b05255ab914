data: {train: train.h5, valid: valid.h5, inputs: [x], targets: [y]}
model:
  layers: [linear: 6, batch_norm, tanh, linear: 2]
train: {loss: cross_entropy, shards: 2, epochs: 3, batch_size: 4}
merge: {every: 2}
launch: {at_once: 1}
