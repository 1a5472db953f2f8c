"""Raw bytes of any file."""

import operator
import os
from typing import Any

from . import _core
from ._file import Path, Progress, checked_progress
from ._operands import Operands


def _move(
    path: Path, array: Any, writing: bool, offset: int, stream: Any, progress: Progress
) -> None:
    _core.enter()
    if not 0 <= operator.index(offset) < 2**63:
        raise ValueError(f"offset is {offset}, but must be from 0 to 2**63 - 1.")
    operands = Operands([array], stream)
    if not writing:
        operands.refuse_gradients()
    view = operands.view(0) if writing else operands.writable_view(0)
    _core.move_bytes(
        os.fsencode(path), view, writing, offset, *operands.ready(), checked_progress(progress)
    )
    if not writing:
        operands.note_writes(1, None)


def read_bytes(
    dst: Any, path: Path, *, offset: int = 0, stream: Any = None, progress: Progress = None
) -> None:
    """Fills `dst`, in any memory and in row-major order, with a file's bytes from `offset` on.

    Raises:
        ValueError: The file ends too soon. Nothing has been written.
        OSError: It cannot be read.
    """
    _move(path, dst, False, offset, stream, progress)


def write_bytes(
    path: Path, src: Any, *, offset: int = 0, stream: Any = None, progress: Progress = None
) -> None:
    """Writes the bytes of `src` at `offset` in a file, which is created if need be.

    The file is never shortened. Unlike `save`, this changes it in place and does not sync it.
    """
    _move(path, src, True, offset, stream, progress)
