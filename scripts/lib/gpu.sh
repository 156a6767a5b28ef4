# shellcheck shell=bash
# Finding a GPU, and getting ggml and nvcc for it. Debian 12 has no ggml and too old an nvcc, so they come from
# conda-forge.

# shellcheck source=common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

# Prints the back end that suits this machine's GPU, cuda, cuda126 or vulkan. Fails if there is no GPU.
detect_gpu() {
  if [[ -e /dev/nvidiactl || -e /usr/lib/wsl/lib/libcuda.so.1 ]]; then
    # conda-forge's newer CUDA build has no code for a GPU older than Ampere, such as a T4.
    local capabilities
    capabilities=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2> /dev/null) || true
    if grep -q '^[0-7]\.' <<< "$capabilities"; then echo cuda126; else echo cuda; fi
  elif grep -sqxE '0x(10de|1002|8086)' /sys/class/drm/renderD*/device/vendor; then
    echo vulkan
  else
    return 1
  fi
}

# conda_environment FOLDER PACKAGE...: makes it, once for each list of packages.
conda_environment() {
  local folder=$1 conda
  shift
  ! grep -sqxF "$*" "$folder/.packages" || return 0
  [[ $(uname -m) == x86_64 ]] && conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  say "Installing $* into $folder"
  rm -rf "$folder"
  mkdir -p "$cache"
  # The override lets an image be built on a machine that has no GPU.
  CONDA_OVERRIDE_CUDA=12.9 "$conda" create -qy -p "$folder" --override-channels -c conda-forge "$@" >&2 &&
    echo "$*" > "$folder/.packages"
}

# keep_licences FOLDER: conda leaves them in its own cache, but they must go wherever we copy a library.
keep_licences() {
  local name record unpacked
  for name in llama.cpp libvulkan-loader cuda-cudart libcublas; do
    for record in "$1/conda-meta/$name"-[0-9]*.json; do
      [[ -e $record && ! -e $1/share/licenses/$name ]] || continue
      unpacked=$(grep -oP '"extracted_package_dir": *"\K[^"]+' "$record") || continue
      [[ ! -d $unpacked/info/licenses ]] || install -Dm644 -t "$1/share/licenses/$name" "$unpacked"/info/licenses/*
    done
  done
}

# find_ggml cuda|cuda126|vulkan: prints where that ggml is, after installing it if need be. SNUG_GGML names your own.
find_ggml() {
  local package='llama.cpp=9222=cpu_mkl*'  # This build has the Vulkan back end.
  [[ $1 != cuda ]] || package='llama.cpp=7880=cuda129*'
  [[ $1 != cuda126 ]] || package='llama.cpp=6800=cuda126*'  # The last with code for a T4 or V100.
  if [[ -z ${SNUG_GGML-} ]]; then
    conda_environment "$cache/ggml-$1" "$package" || return 1
    keep_licences "$cache/ggml-$1"
  fi
  realpath -e "${SNUG_GGML:-$cache/ggml-$1}"
}

# Prints the path of an nvcc that works with this machine's C++ compiler. CUDA 12 comes first, since what it builds
# runs on drivers from 525 on. SNUG_NVCC names your own.
find_nvcc() {
  local nvcc=${SNUG_NVCC:-$cache/cuda-12/bin/nvcc}
  [[ -n ${SNUG_NVCC-} ]] || conda_environment "$cache/cuda-12" cuda-nvcc-{tools,impl}=12.9 cuda-cudart-static=12.9 ||
    nvcc=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
  "$nvcc" -std=c++20 -ccbin c++ -arch=sm_75 -ptx -x cu -o /dev/null /dev/null > /dev/null 2>&1 && echo "$nvcc"
}

# Prints the compute capabilities of this machine's GPUs that snug's own kernels suit, as a CMake list.
own_generations() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2> /dev/null |
    awk '/^[0-9]+\.[0-9]$/ && $1 >= 7.5 { print $1 * 10 }' | sort -u | paste -sd ';'
}

# Prints the driver file of a Vulkan device that needs no GPU. Debian 12's own is too old.
find_lavapipe() {
  conda_environment "$cache/lavapipe" mesa-lavapipe && echo "$cache/lavapipe/share/vulkan/icd.d/lvp_icd.x86_64.json"
}

# shellcheck disable=SC2034  # Read by the scripts that source this file.
how_to_get_ggml="put micromamba, mamba or conda on PATH (x86-64 only), or set SNUG_GGML to where a ggml is installed"

# Sets $ggml to the Vulkan variant, which the tests use, or to nothing.
use_test_ggml() {
  # shellcheck disable=SC2034
  ggml=$(find_ggml vulkan) || say "THE GPU BACK END IS NOT CHECKED. To check it, $how_to_get_ggml."
}

# shellcheck disable=SC2034
how_to_get_nvcc="put micromamba, mamba or conda on PATH (x86-64 only), or install CUDA 12 or later"

# Configures build-test with that ggml, and with the CUDA kernels for every generation.
configure_test_build() {
  local nvcc
  use_test_ggml
  nvcc=$(find_nvcc) || say "THE CUDA KERNELS ARE ONLY EMULATED, NOT COMPILED. To compile them, $how_to_get_nvcc."
  configure_tests build-test -DSNUG_GGML="$ggml" -DSNUG_CUDA="${nvcc:+nvidia}" -DSNUG_NVCC="$nvcc"
}
