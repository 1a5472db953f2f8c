#!/usr/bin/env bash
# Writes the sdist and the manylinux wheel into dist/. It runs under toolchain.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/manylinux

# Python 3.12 is the oldest whose stable ABI has what the module needs.
[[ -x $work/tools/bin/pip ]] || micromamba create --yes --quiet --prefix "$work/tools" \
  --override-channels --channel conda-forge python=3.12 pip actionlint
export PATH=$work/tools/bin:$PATH
pip install --quiet --disable-pip-version-check --root-user-action=ignore \
  auditwheel build patchelf twine
rm -rf dist "$work/built"

# conda-forge's own rules for the linker would send every binary to the toolchain's folder first.
"$CXX" -dumpspecs >"$work/specs"
export LDFLAGS=-specs=$work/specs

python -m build --sdist --outdir dist
python -m build --wheel --outdir "$work/built" -Cbuild-dir="$work/cmake"
# ISA-L has no static build, so auditwheel adds the shared one under a name of the wheel's own.
mkdir -p "$work/shared"
cp "$HOSTLINK_TOOLCHAIN/lib/libisal.so.2" "$work/shared"
LD_LIBRARY_PATH=$work/shared auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir dist "$work"/built/*.whl
twine check --strict dist/*
