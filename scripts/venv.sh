#!/usr/bin/env bash
# Makes a virtual environment with some pinned packages, and marks it ready.
# Usage: venv.sh PYTHON FOLDER REQUIREMENTS
set -euo pipefail
"$1" -m venv "$2"
"$2/bin/pip" install --quiet --disable-pip-version-check uv==0.14.0
# uv installs PyTorch several times faster, but does not read pip's settings.
"$2/bin/uv" pip install --quiet --no-cache --python "$2/bin/python" -r "$3" ||
  "$2/bin/pip" install --quiet --disable-pip-version-check -r "$3"
touch "$2/ready"
