# MLPerf HPC's variant of CosmoFlow. It runs as it is on the demo's synthetic data; point `train` and `valid` at
# crops of 128^3 x 4, on which MLPerf's target is a validation MAE of 0.124.
#   mpirun -n 16 shardtrain-worker -c configs/cosmoflow-mlperf.yaml
data:
  train: ../data/synthetic-cosmology/synthetic-train-*.h5
  valid: ../data/synthetic-cosmology/synthetic-valid.h5
  inputs: [{dataset: 3Dmap, channels: last, transform: log1p}]
  targets: [unitPar]

model:
  builtin: cosmoflow_mlperf

train:
  epochs: 128
  batch_size: 4
  loss: mse
  optimizer: {name: sgd, momentum: 0.9}
  # MLPerf's rates for 64 samples a step. The boundaries are epochs 32 and 64 of 262,144 samples on 16 ranks.
  schedule: {name: piecewise, boundaries: [131072, 262144], values: [1e-3, 2.5e-4, 1.25e-4]}

merge:
  mode: mpi_gradients
