#!/usr/bin/env bash
# Fuzzes the parsers of files, those in C++ under ASan and UBSan. A finding is written to build/fuzz/.
# Usage: fuzz.sh SECONDS [safetensors] [npy] [zip] [checksums] [pickle] [state]
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=$1
shift
(($# > 0)) || set -- safetensors npy zip checksums pickle state

flags=(-std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
  -DFMT_HEADER_ONLY -Iinclude -Isrc -Itests)
sources=(src/array/{array_ref,conversion,dtype,geometry,overlap,strided}.cpp
  src/base/{crc32,error,text}.cpp src/io/{archives,checksum_footer,formats,inflate,json}.cpp
  src/io/{manifest,npy,npy_types,safetensors,parsing,shard_index,zip}.cpp)
for format in "$@"; do
  work=build/fuzz/$format
  mkdir -p "$work/corpus"
  if [[ -e tests/fuzz/${format}_fuzz.py ]]; then
    build/venv/bin/pip install --quiet --disable-pip-version-check atheris
    fuzzer=(env PYTHONPATH=tests/python build/venv/bin/python "tests/fuzz/${format}_fuzz.py")
  else
    fuzzer=("$work/fuzzer")
    clang++-22 "${flags[@]}" "tests/fuzz/${format}_fuzz.cpp" "${sources[@]}" -lisal -lminizip -lz \
      -o "$work/fuzzer"
  fi
  "${fuzzer[@]}" -max_total_time="$seconds" -timeout=10 -artifact_prefix="$work/" \
    "$work/corpus" tests/fuzz/seeds
done
