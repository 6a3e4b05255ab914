# CosmoFlow on a Slurm cluster with GPUs. Change the paths, partition and account, then look before you start:
#   orchestrate -c configs/slurm.yaml --dry-run
#   orchestrate -c configs/slurm.yaml             on a login node, or
#   orchestrate submit -c configs/slurm.yaml      as a job of its own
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
  launcher: slurm
  queue: gpu                  # the partition; may be a list, as in gpu,preempt
  account: my-project
  gpus: 1
  cpus: 4
  memory: 32G
  time: 2h                    # short jobs leave the queue sooner, and are replaced as they end
  warn_signal: USR1@5m        # from then on a worker takes only tasks that it can finish
  max_jobs: 16                # if your site limits submitted jobs
  setup:
    - module load cuda
  scheduler_args: [--qos=preemptible]
  orchestrator:               # for `submit`; the rest is inherited, but never a GPU
    queue: cpu
    cpus: 1
    memory: 2G
    time: 24h
    setup: []
    scheduler_args: []
