#!/usr/bin/env bash
# Usage: lint.sh format, or lint.sh check BUILD_DIR JOBS PYTHON
set -euo pipefail

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

if [[ $1 == format ]]; then
  sources '*.cpp' '*.hpp' '*.cu' | xargs clang-format-22 -i
  exit
fi
build=$2
jobs=$3
python=$4

sources '*.cpp' '*.hpp' '*.cu' | xargs clang-format-22 --dry-run --Werror

# Each layer uses only those before it.
layers=(base array model codec driver memory staging plan transfer store io saving row_cache streamer pipeline api)
for index in "${!layers[@]}"; do
  for later in "${layers[@]:index+1}"; do
    if grep -rn "#include \"$later/" "src/${layers[index]}"; then
      echo "src/${layers[index]} must not use src/$later." >&2
      exit 1
    fi
  done
done

# The build unites each folder's files, so that their headers are read once.
tidy() {
  local config=.clang-tidy
  [[ $2 != tests/* && $2 != "$PWD"/tests/* && $2 != *"$1"/tests/* ]] || config=tests/.clang-tidy
  clang-tidy-22 --quiet -p "$1" --config-file="$config" --extra-arg=-Wno-unknown-warning-option "$2"
}
export -f tidy
sed -n 's/^ *"file": "\(.*\.c[px][px]\)",\?$/\1/p' "$build/compile_commands.json" | sort -ru |
  xargs -d '\n' -P "$jobs" -n 1 bash -c 'tidy "$@"' - "$build"

"$python" scripts/compile_apart.py "$build" "$jobs"

# The fuzzers, and the portable wheel's own file, are not in the build.
sources 'tests/fuzz/*.cpp' src/array/highway_targets.cpp |
  xargs -P "$jobs" -I '{}' clang-tidy-22 --quiet '{}' -- \
    -std=c++20 -DFMT_HEADER_ONLY -Iinclude -Isrc -Itests

# Clang cannot read nvcc's command lines, so kernels get their own.
cuda=$(sed -n 's/^CUDAToolkit_BIN_DIR:PATH=//p' "$build/CMakeCache.txt")/..
sources '*.cu' | xargs -P "$jobs" -I '{}' clang-tidy-22 --quiet '{}' -- \
  -x cuda -std=c++20 --cuda-host-only -nocudainc -nocudalib -Wno-unknown-cuda-version \
  -isystem "$cuda/include" \
  -include scripts/lint_cuda.hpp -Iinclude -Isrc -Itests -isystem "$build/tests/manual"

# The extension module is built by pip, so it is not in the build's list either.
folder() { "$python" -c "import sysconfig; print(sysconfig.get_path('$1'))"; }
sources 'python/*.cpp' | xargs -P "$jobs" -I '{}' clang-tidy-22 --quiet '{}' -- \
  -std=c++20 -DHOSTLINK_VERSION='""' -Iinclude -Isrc -isystem "$(folder include)" \
  -isystem "$(folder platlib)/nanobind/include" -isystem "$(folder platlib)/tvm_ffi/include"
