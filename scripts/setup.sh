#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that are missing for some of the groups below.
set -euo pipefail

# Formatting and checks differ between versions, so the linters' is fixed.
declare -A packages=(
  [build]="g++ ccache cmake ninja-build libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev
    libisal-dev libminizip-dev zlib1g-dev"
  [test]="libgtest-dev librapidcheck-dev"
  [toolchain]="libminizip-dev"
  [old_system]="binutils debootstrap"
  [python]="git python3-dev python3-venv"
  [lint]="git clang-22 clang-format-22 clang-tidy-22"
  [reference]="doxygen"
  [browser]="chromium-headless-shell"
  [arm]="g++-aarch64-linux-gnu qemu-user"
  [fuzz]="clang-22 libclang-rt-22-dev"
)

# Under toolchain.sh, these come from conda-forge.
[[ -z ${HOSTLINK_TOOLCHAIN:-} ]] || packages[build]="" packages[test]=""

if [[ " $* " == *" build "* ]] && ! PATH=$PATH:/usr/local/cuda/bin command -v nvcc >/dev/null; then
  cat >&2 <<'MESSAGE'
hostlink needs the CUDA toolkit, 12.4 or later, and nvcc is neither on PATH nor in /usr/local/cuda.
Install the cuda-toolkit package from https://developer.nvidia.com/cuda-downloads (no GPU or driver
is needed to build), or add the folder that holds nvcc to PATH. Or put scripts/toolchain.sh before the
command, which takes a toolkit from conda-forge.
MESSAGE
  exit 1
fi

missing=()
for group in "$@"; do
  for package in ${packages[$group]}; do
    state=$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null || true)
    [[ $state == installed ]] || missing+=("$package")
  done
done
((${#missing[@]} > 0)) || exit 0

if ! command -v apt-get >/dev/null; then
  echo "This is not Debian or Ubuntu. Going on, with your own equivalents of: ${missing[*]}" >&2
  exit 0
fi

install="apt-get update && apt-get install -y --no-install-recommends ${missing[*]}"
if (($(id -u) == 0)); then
  as_root=()
elif command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
  as_root=(sudo)
else
  printf 'Some packages are missing. Run this as root, then try again:\n  %s\n' "$install" >&2
  exit 1
fi
echo "Installing ${missing[*]}" >&2
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive sh -c "$install" >&2
