# The asynchronous-I/O CosmoFlow network, with its optimizer and schedule. Cube size and channels come from the
# files, so it runs as it is on the demo's synthetic data; point `train` and `valid` at your own.
data:
  train: ../data/synthetic-cosmology/synthetic-train-*.h5
  valid: ../data/synthetic-cosmology/synthetic-valid.h5
  inputs: [{dataset: 3Dmap, channels: last}]
  targets: [unitPar]
  buffer_samples: 128

model:
  builtin: cosmoflow

train:
  batch_size: 8
  loss: mse
  optimizer: {name: adam, eps: 1e-7}
  schedule: {name: piecewise, boundaries: [1600, 2400], values: [2e-3, 2e-4, 2e-5]}

merge:
  mode: mpi_gradients         # as in the original; `files` trains on separate jobs
