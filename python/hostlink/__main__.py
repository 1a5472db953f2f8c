"""The `hostlink` command, which is a program that the package carries."""

import os
import signal
import sys
from pathlib import Path

from . import _core


def main() -> None:
    program = Path(_core.__file__).parent / "bin" / "hostlink"
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # By Python, which exec would pass on.
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(program, ["hostlink", *sys.argv[1:]])


if __name__ == "__main__":
    main()
