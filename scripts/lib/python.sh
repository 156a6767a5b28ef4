# shellcheck shell=bash
# The Python environment of the tests, linters and benchmarks. It lives outside the checkout.

# shellcheck source=common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

# The distribution's own, which is the one that python3-venv completes.
system_python=/usr/bin/python3

# Otherwise transformers would download compiled kernels and run them.
export USE_HUB_KERNELS=0

digest() { sha256sum | cut -c 1-16; }

# add_requirements NAME PIP_OPTION...: installs requirements/NAME.txt, once for each version of it.
add_requirements() {
  local file=$repository/requirements/$1.txt stamp
  stamp=$venv/.$1-$(digest < "$file")
  (
    flock 9
    [[ ! -e $stamp ]] || exit 0
    say "Installing requirements/$1.txt into $venv"
    [[ -x $venv/bin/pip ]] || "$system_python" -m venv "$venv"
    "$venv/bin/python" -m pip install --disable-pip-version-check --progress-bar off -r "$file" "${@:2}" >&2
    touch "$stamp"
  ) 9> "$venv.lock"
}

# use_python [NAME]: sets $venv to one with requirements/NAME.txt, by default the tests'. A change to those pins,
# or to Python itself, makes a new one.
# shellcheck disable=SC2120
use_python() {
  "$system_python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    die "$system_python must be Python 3.10 or later."
  venv=$cache/${1:-venv}-$({ "$system_python" -V && grep -v '^#' "$repository/requirements/${1:-test}.txt"; } | digest)
  mkdir -p "$cache"
  add_requirements "${1:-test}"
}
