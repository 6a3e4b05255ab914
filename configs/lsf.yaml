# CosmoFlow on an LSF cluster with GPUs. Change the paths, queue and project, then look before you start:
#   orchestrate -c configs/lsf.yaml --dry-run
#   orchestrate -c configs/lsf.yaml             on a login node, or
#   orchestrate submit -c configs/lsf.yaml      as a job of its own
data:
  train: /scratch/cosmoflow/train-*.h5
  valid: /scratch/cosmoflow/valid-*.h5
  inputs: [{dataset: 3Dmap, channels: last}]
  targets: [unitPar]
  buffer_samples: 128         # 6 GiB of full-size cubes
  prefetch: 1

model:
  builtin: cosmoflow

train:
  shards: 16                  # and so up to 16 jobs; training starts with the first
  epochs: 50
  batch_size: 4
  loss: mse
  optimizer: {name: adam, lr: 2e-3}
  schedule: cosine

merge:
  every: 32                   # also the most work that a preempted job can lose

launch:
  launcher: lsf
  queue: gpu
  account: my-project         # bsub -P
  gpus: 1
  cpus: 4
  memory: 32G                 # divide by cpus if your site reserves memory per slot
  time: 2h
  warn_signal: URG@5m         # from then on a worker takes only tasks that it can finish
  script_as_argument: false   # true if your bsub takes no script on standard input
  prefix: apptainer exec --nv /scratch/images/cuda.sif    # leave out to run without a container
  scheduler_args: [-R, "select[ngpus>0]"]
  orchestrator:               # for `submit`; the rest is inherited, but never a GPU
    queue: normal
    cpus: 1
    memory: 2G
    time: 24h
    scheduler_args: []
