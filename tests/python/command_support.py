"""Runs the command as the package installs it, and plays the part of a traced program."""

import subprocess
import sys
from pathlib import Path

from hostlink import _core

COMMAND = Path(_core.__file__).parent / "bin" / "hostlink"


def hostlink_command(*arguments, **options):
    return subprocess.run([COMMAND, *arguments], capture_output=True, timeout=200, **options)


def sending(records, then=""):
    """A command that sends the bytes of `records` as the tracer would, and then runs some code."""
    code = (
        "import os, socket; s = socket.socket(socket.AF_UNIX); "
        f"s.connect('\\0' + os.environ['HOSTLINK_TRACE_SOCKET']); s.sendall({records!r}); {then}"
    )
    return [sys.executable, "-c", code]
