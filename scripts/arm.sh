#!/usr/bin/env bash
# Builds the host's loops and their tests for aarch64, and runs them under qemu.
# Usage: arm.sh JOBS
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/arm
libraries=$work/root/usr/lib/aarch64-linux-gnu

# The Arm libraries are unpacked here, so that the system gains no second architecture.
if [[ ! -d $libraries ]]; then
  mkdir -p "$work/lists/partial"
  apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDebug::NoLocking=1
    -oAPT::Sandbox::User="$(id -un)" -oDir::State::Lists="$work/lists" -oDir::Cache="$work")
  "${apt[@]}" update || true # Another source may have nothing for Arm.
  (cd "$work" && "${apt[@]}" download libhwy-dev libhwy1 libgtest-dev libfmt-dev)
  for package in "$work"/*.deb; do dpkg -x "$package" "$work/root"; done
fi

sources=(src/array/*.cpp src/base/{error,text}.cpp tests/array/host_loops_test.cpp
  tests/support/{conversion_cases,numbers,values}.cpp)
printf '%s\n' "${sources[@]}" | xargs -P "$1" -I '{}' sh -c 'exec aarch64-linux-gnu-g++ -std=c++20 \
  -O2 -Wno-psabi -DFMT_HEADER_ONLY -Iinclude -Isrc -Itests -isystem "$0/root/usr/include" \
  -c "$1" -o "$0/$(basename "$1").o"' "$work" '{}'
aarch64-linux-gnu-g++ "$work"/*.o -L"$libraries" -lgtest_main -lgtest -lhwy -o "$work/host_loops"
qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$libraries" "$work/host_loops"
