#!/usr/bin/env bash
# Installs the wheel, then the git URL, each in a clean environment outside the checkout, and runs
# the README's NumPy example and the command there, on the emulated device.
# Usage: check_python.sh PYTHON WHEEL
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
python=$("$1" -c 'import sys; print(sys.executable)')
wheel=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# shellcheck disable=SC2016
sed -n '/^import numpy as np$/,/^```$/{/```/!p}' "$root/README.md" >example.py

check() {
  echo "Installing $1"
  "$python" -m venv --clear venv
  venv/bin/pip install --quiet --disable-pip-version-check "$1"
  [[ $(HOSTLINK_DEVICE=emulated venv/bin/python example.py) == True ]]
  venv/bin/hostlink run -- venv/bin/hostlink trace -- venv/bin/hostlink --version
  # Beyond the C and C++ runtimes and zlib, every library must come from the package itself.
  if ldd venv/lib/*/site-packages/hostlink/{_core*.so,bin/hostlink,lib/libhostlink*} | grep '=>' |
    grep -vE 'lib(c|m|z|dl|rt|pthread|gcc_s|stdc\+\+)\.so|site-packages'; then
    echo "The package needs the libraries above, which a user may not have." >&2
    exit 1
  fi
}

check "$wheel"
if git -C "$root" rev-parse --quiet --verify HEAD >/dev/null 2>&1; then
  # Laid out like the wheel's build, so that a compiler cache has most of it.
  TMPDIR=$work CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build/wheel CUDAARCHS=75-virtual \
    check "git+file://$root"
else
  echo "SKIPPED: installing from a git URL, since this is not a git checkout."
fi
