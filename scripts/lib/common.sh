# shellcheck shell=bash
# What every script needs: messages, system packages and CMake builds.

repository=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)
# shellcheck disable=SC2034  # Read by the scripts that source this file.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/snug

build_tools=(g++ cmake ninja-build pkg-config ca-certificates)
mapfile -t libraries < <(grep -o '^[^# ]\+' "$repository/cmake/packages.txt")
emulator_libraries=(libboost-context-dev)
test_libraries=(libgtest-dev libgmock-dev "${emulator_libraries[@]}")

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

stage_times=()
# stage NAME COMMAND...: runs it, and says how long it took. `set -e` holds inside COMMAND, as it would not
# before `||`, so a stage that fails ends the script untimed.
stage() {
  local stage_start=$SECONDS
  say "$1"
  "${@:2}"
  say "$1: $((SECONDS - stage_start)) s"
  stage_times+=("$((SECONDS - stage_start))" "$1")
}

print_stage_times() { printf '%6d s  %s\n' "${stage_times[@]}" "$SECONDS" "In all" >&2; }

# Prints the calling script's opening comment and exits with the given status.
usage() {
  sed -n '2,/^$/s/^# \?//p' "$0" >&2
  exit "$1"
}

# Answers --help, and refuses more than MOST arguments.
check_arguments() {
  local most=$1
  shift
  case ${1:-} in -h | --help) usage 0 ;; esac
  (($# <= most)) || usage 2
}

has() { command -v "$1" > /dev/null; }

# as_root WHY COMMAND...
as_root() {
  local why=$1
  shift
  if ((EUID == 0)); then
    "$@"
  elif has sudo; then
    say "sudo is needed $why."
    sudo "$@"
  else
    die "root is needed $why, and there is no sudo. Run this as root: $(printf '%q ' "$@")"
  fi
}

# Installs whichever of these Debian packages are missing.
install_packages() {
  [[ $(uname -s) == Linux ]] || die "snug runs only on Linux. On Windows, use WSL2."
  if ! has apt-get; then
    say "This is not Debian or Ubuntu, so nothing is installed for you. You need the equivalents of: $*"
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2> /dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local install="apt-get install -y --no-install-recommends ${missing[*]}"
  if ((EUID != 0)) && ! has sudo; then
    die "packages are missing, and there is no sudo. Run this as root, then try again:
  apt-get update && $install"
  fi
  say "Installing ${missing[*]}"
  # One broken third-party source fails the update, yet rarely the install. A new cloud machine may still
  # be running its own first upgrade, hence the wait for the lock.
  as_root "to install them" env DEBIAN_FRONTEND=noninteractive \
    sh -c "apt-get update -qq; $install -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0" > /dev/null ||
    die "the packages could not be installed. snug needs Debian 12, Ubuntu 22.04 or later."
}

install_build_packages() { install_packages "${build_tools[@]}" "${libraries[@]}" "$@"; }

install_test_packages() { install_build_packages "${test_libraries[@]}" ccache git python3-venv "$@"; }

# A job for each core, or fewer where memory, this machine's or its container's, is short.
job_count() {
  local job_kib=$((640 * 1024)) free_kib limit_file limit_bytes jobs
  free_kib=$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo)
  for limit_file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit_bytes=$(cat "$limit_file" 2> /dev/null) || continue
    if [[ $limit_bytes != max ]] && ((limit_bytes / 1024 < free_kib)); then
      free_kib=$((limit_bytes / 1024))
    fi
  done
  jobs=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)  # It obeys these, which are not meant for a build.
  ((jobs <= free_kib / job_kib)) || jobs=$((free_kib / job_kib))
  echo $((jobs > 0 ? jobs : 1))
}

# configure FOLDER CMAKE_OPTION...
configure() {
  local folder=$repository/$1
  shift
  if ! has cmake || ! has ninja; then
    die "CMake 3.22 or later and Ninja are needed."
  fi
  # CMake refuses a cache that another generator made, or that was made before the checkout moved.
  local line
  for line in "CMAKE_HOME_DIRECTORY:INTERNAL=$repository" CMAKE_GENERATOR:INTERNAL=Ninja; do
    grep -sqxF "$line" "$folder/CMakeCache.txt" || rm -rf "$folder/CMakeCache.txt" "$folder/CMakeFiles"
  done
  cmake -S "$repository" -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release "$@" >&2
}

# compile FOLDER [TARGET...]
compile() { ninja -C "$repository/$1" -j "$(job_count)" "${@:2}" >&2; }

# Builds configured after this share ccache's results with checkouts in other folders.
use_ccache() {
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$repository CCACHE_NOHASHDIR=1
}

# What pip builds after this is compiled exactly as the tests are, so that ccache has it already.
reuse_test_objects() {
  use_ccache
  export CXX=c++ SKBUILD_BUILD_DIR=build-wheel CMAKE_ARGS="-DSNUG_WERROR=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON"
}

# configure_tests FOLDER CMAKE_OPTION...
configure_tests() {
  use_ccache
  configure "$1" -DSNUG_TESTS=ON -DSNUG_WERROR=ON "${@:2}"
}
