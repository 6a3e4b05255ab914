name: shardtrain-tools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - tensorboard=2.20
  - setuptools<81 # TensorBoard imports pkg_resources
  - rattler-build=0.63
  - actionlint=1.7
