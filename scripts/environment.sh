# Sourced by the other scripts: creates the conda environment when needed and puts it on PATH.
# Sets $root, the checkout, and $environment, which SHARDTRAIN_ENV moves off a small home quota.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
environment=$(realpath -m "${SHARDTRAIN_ENV:-$root/.conda}")

create_environment() {
  local tool
  tool=$(type -P micromamba || type -P mamba || type -P conda) || {
    echo "shardtrain's compiler and libraries come from conda-forge, but none of micromamba, mamba" >&2
    echo "and conda is on PATH. Install one and run this again. micromamba is one file and needs no" >&2
    echo "root: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    exit 2
  }
  echo "Installing environment.yml (4 GB) into $environment with ${tool##*/}"
  local action=create
  [[ ! -d $environment/conda-meta ]] || action=update
  # A login node's GPU driver, or its absence, should not change what gets installed.
  export CONDA_OVERRIDE_CUDA=""
  case ${tool##*/}-$action in
    micromamba-create) "$tool" create --yes --quiet --prefix "$environment" --file "$root/environment.yml" ;;
    micromamba-update) "$tool" install --yes --quiet --prefix "$environment" --file "$root/environment.yml" ;;
    *) CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
      "$tool" env "$action" --quiet --prefix "$environment" --file "$root/environment.yml" ;;
  esac
  cp "$root/environment.yml" "$environment/environment.yml"
}

cmp -s "$root/environment.yml" "$environment/environment.yml" || create_environment
export PATH=$environment/bin:$PATH

# A compiler takes up to 2 GB here, and login nodes have many cores but limit memory.
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(($(nproc) < 8 ? $(nproc) : 8))}

# configure BUILD_DIR [CMAKE_OPTION]...
configure() {
  cmake -S "$root" -B "$1" -G Ninja \
    -DCMAKE_PREFIX_PATH="$environment" \
    -DCMAKE_C_COMPILER="$environment/bin/gcc" -DCMAKE_CXX_COMPILER="$environment/bin/g++" \
    -DCMAKE_MESSAGE_LOG_LEVEL=ERROR -DSHARDTRAIN_WERROR=ON "${@:2}"
}
