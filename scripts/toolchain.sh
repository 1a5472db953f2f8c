#!/usr/bin/env bash
# Runs a command with conda-forge's compiler, CUDA toolkit and libraries in place of the system's,
# on an x86-64 Debian or Ubuntu that is too old to build hostlink by itself, or for a wheel that runs
# on older ones. They are kept in build/toolchain.
# Usage: toolchain.sh COMMAND...
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
prefix=$(dirname "$here")/build/toolchain

if ! cmp -s "$here/toolchain.txt" "$prefix/toolchain.txt"; then
  if ! command -v micromamba >/dev/null; then
    echo "This needs micromamba on PATH. It is one file: see https://mamba.readthedocs.io." >&2
    exit 1
  fi
  "$here/setup.sh" toolchain
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    --file "$here/toolchain.txt" >&2
  # conda-forge's minizip is another library of that name.
  cp -r /usr/include/minizip "$prefix/include"
  cp /usr/lib/x86_64-linux-gnu/libminizip.a "$prefix/lib"
  cp "$here/toolchain.txt" "$prefix"
fi

export HOSTLINK_TOOLCHAIN=$prefix PATH=$prefix/bin:$PATH
export CMAKE_PREFIX_PATH=$prefix:$prefix/targets/x86_64-linux CUDAToolkit_ROOT=$prefix
export CXX=$prefix/bin/x86_64-conda-linux-gnu-g++ CUDACXX=$prefix/bin/nvcc
export CUDAHOSTCXX=$CXX NVCC_CCBIN=$CXX
# The headers of Debian's Python name others there.
export CXXFLAGS="${CXXFLAGS:-} -idirafter /usr/include"
exec "$@"
