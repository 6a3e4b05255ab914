# A GPU host's Python, but for the CPU: another PyTorch than ours, and nothing that the kit must bring itself.
name: shardtrain-rehearsal
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.10.0=cpu_generic*
  - h5py
  - safetensors
  - pytest
