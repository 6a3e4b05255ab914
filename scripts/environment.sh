# Sourced by the other scripts: creates the conda environment when needed and puts it on PATH.
# Sets $root, the checkout; $build; and $environment, which SHARDTRAIN_ENV moves off a small home quota.
# A first argument of --cuda chooses the CUDA LibTorch, and is left in $variant. It has an environment of its own, ending in
# -cuda, unless the script has set $install_prefix.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# A script's opening comment is its help.
if [[ ${1-} == -h || ${1-} == --help ]] && [[ $0 != */python ]]; then
  sed -n '2,/^[^#]/s/^# \?//p' "$0"
  exit
fi
variant=
if [[ ${1-} == --cuda ]]; then
  variant=$1
  shift
fi
environment=$(realpath -m "${SHARDTRAIN_ENV:-$root/.conda}")${variant:+-cuda}
[[ -z ${install_prefix-} ]] || environment=$(realpath -m "$install_prefix")
build=$root/build${variant:+/cuda}

# provide_environment PREFIX SPECIFICATION: the second is the text of an environment file.
provide_environment() {
  [[ ! -f $1/environment.yml || $(<"$1/environment.yml") != "$2" ]] || return 0
  local tool
  tool=$(type -P micromamba || type -P mamba || type -P conda) || {
    echo "shardtrain's compiler and libraries come from conda-forge, but none of micromamba, mamba" >&2
    echo "and conda is on PATH. Install one and run this again. micromamba is one file and needs no" >&2
    echo "root: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    exit 2
  }
  echo "Installing packages into $1 with ${tool##*/}"
  local action=create file
  [[ ! -d $1/conda-meta ]] || action=update
  file=$(mktemp --suffix=.yml)
  echo "$2" >"$file"
  # A login node's GPU driver, or its absence, should not change what gets installed.
  local -x CONDA_OVERRIDE_CUDA=${variant:+12.9}
  case ${tool##*/}-$action in
    micromamba-create) "$tool" create --yes --quiet --prefix "$1" --file "$file" ;;
    micromamba-update) "$tool" install --yes --quiet --prefix "$1" --file "$file" ;;
    *) CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" env "$action" --quiet --prefix "$1" --file "$file" ;;
  esac
  install -m 644 "$file" "$1/environment.yml"
  rm "$file"
}

# TensorBoard and the packaging tools, which do not solve beside PyTorch. Sets $tools.
provide_tools() {
  tools=$environment/envs/tools
  provide_environment "$tools" "$(<"$root/scripts/tools.yml")"
}

specification=$(<"$root/environment.yml")
[[ -z $variant ]] || specification=$(sed -E 's/^ *(- .*)?# cuda: /  - /' <<<"$specification")
provide_environment "$environment" "$specification"
export PATH=$environment/bin:$PATH

# A compiler takes up to 2 GB here, and login nodes have many cores but limit memory.
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(($(nproc) < 8 ? $(nproc) : 8))}

# configure BUILD_DIR [CMAKE_OPTION]...
configure() {
  # LibTorch asks CMake for a CUDA compiler and a GPU's architecture, though shardtrain has no kernel to compile.
  local cuda=()
  [[ -z $variant ]] || cuda=(-DCUDA_TOOLKIT_ROOT_DIR="$environment/targets/x86_64-linux"
    -DCMAKE_CUDA_COMPILER="$environment/bin/nvcc" -DTORCH_CUDA_ARCH_LIST=8.0)
  cmake -S "$root" -B "$1" -G Ninja \
    -DCMAKE_PREFIX_PATH="$environment" \
    -DCMAKE_C_COMPILER="$environment/bin/gcc" -DCMAKE_CXX_COMPILER="$environment/bin/g++" \
    -DCMAKE_MESSAGE_LOG_LEVEL=ERROR -DSHARDTRAIN_WERROR=ON "${cuda[@]}" "${@:2}"
}
