#!/usr/bin/env bash
# Runs the README's NumPy example, the command and some tests from a manylinux wheel, on the emulated
# device, in a bare Debian 11 whose Python has loaded libstdc++ 11. It needs root, for chroot.
# Usage: check_old_system.sh WHEEL
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
system=$root/build/debian-11
python=$root/build/debian-11-python
package=$python/lib/python3.12/site-packages/hostlink

if [[ ! -e $system/ready ]]; then
  rm -rf "$system"
  debootstrap --variant=minbase bullseye "$system" >"$system.log" || { cat "$system.log"; exit 1; }
  touch "$system/ready"
fi
rm -rf "$python"
micromamba create --yes --quiet --prefix "$python" --override-channels --channel conda-forge \
  python=3.12 pip libstdcxx-ng=11
install() { "$python/bin/pip" install --quiet --disable-pip-version-check --root-user-action=ignore "$@"; }
install "$1"

# A library that is named or exported could be taken for the process's own copy, or the reverse.
for binary in "$package"/{_core*.so,bin/*,lib/*}; do
  if readelf --dynamic "$binary" | grep NEEDED |
    grep -vE '\[(lib(c|m|dl|rt|pthread|gcc_s)|libisal-[0-9a-f]{8}|ld-linux-x86-64)\.so' ||
    nm --dynamic --defined-only --demangle "$binary" | grep -E 'std::|hwy::| (unz|inflate|cuda)'; then
    echo "$binary shares the above with the process that loads it." >&2
    exit 1
  fi
done

# The mounts end with their namespace.
inside() {
  # shellcheck disable=SC2016
  unshare --mount bash -euc '
    for folder in /proc /dev "$2" "$3/tests"; do
      mkdir -p "$1$folder"
      mount --rbind "$folder" "$1$folder"
    done
    chroot "$1" env -i PATH="$2/bin:/usr/bin:/bin" HOSTLINK_DEVICE=emulated "${@:4}"
  ' - "$system" "$python" "$root" "$@"
}

trap 'echo "Failed in Debian 11: $BASH_COMMAND" >&2' ERR
# shellcheck disable=SC2016
sed -n '/^import numpy as np$/,/^```$/{/```/!p}' "$root/README.md" >"$system/example.py"
[[ $(inside getconf GNU_LIBC_VERSION) == "glibc 2.31" ]]
inside python -c 'import numpy; assert "libstdc++.so.6.0.29" in open("/proc/self/maps").read()'
[[ $(inside python example.py) == True ]]
[[ $(inside hostlink run -- python example.py) == True ]]
[[ $(inside hostlink trace -- python example.py) == True ]]
# The loader passes over a library that it cannot preload, so each is also loaded by name.
inside python -c 'import ctypes, sys; [ctypes.CDLL(each) for each in sys.argv[1:]]' "$package"/lib/*

# These reach what only this wheel links in: its choice of vector loops, zlib and the C++ runtime.
install hypothesis ml_dtypes pytest safetensors
inside pytest -q -p no:cacheprovider "$root"/tests/python/test_{conversion,errors,npz}.py
