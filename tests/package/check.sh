#!/usr/bin/env bash
# Installs a build, then builds and runs a program against it, through CMake and with g++ alone.
# Usage: check.sh BUILD_DIR
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$1" --prefix "$work/first" >/dev/null
mv "$work/first" "$work/prefix" # The package must not depend on where it was installed.
cp "$here/CMakeLists.txt" "$here/../../examples/round_trip.cpp" "$work"
cd "$work"

cmake -S . -B build -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CXX_COMPILER="${CXX:-g++}" >/dev/null
cmake --build build
build/consumer

library=$(find "$work/prefix" -name libhostlink.so)
"${CXX:-g++}" -std=c++20 -Wall -Wextra -Wpedantic -Werror -Iprefix/include round_trip.cpp "$library" \
  -Wl,-rpath,"$(dirname "$library")" -o plain
./plain
prefix/bin/hostlink --version
prefix/bin/hostlink run -- grep -q libhostlink_preload /proc/self/maps
# shellcheck disable=SC2016
prefix/bin/hostlink trace -- sh -c 'test -f "$CUDA_INJECTION64_PATH"'

# Programs that were linked against releases 0.1 and 0.2 load files of these names.
if find prefix -name 'libhostlink.so.0.1*' -o -name libhostlink.so.1 | grep .; then
  echo "The library would replace one whose types have another layout." >&2
  exit 1
fi

if nm -D --defined-only "$library" | grep -E ' _*cuda'; then
  echo "The library exports its CUDA runtime." >&2
  exit 1
fi
