"""Raw bytes of any file."""

import operator
import os

from .. import _core
from .._arrays.operands import Operands, finish_writing
from .._base.arguments import Path, Progress, checked_progress


def _move(
    path: Path, array: object, offset: int, stream: object, progress: Progress, *, reading: bool
) -> None:
    _core.enter()
    if not 0 <= operator.index(offset) < 2**63:
        raise ValueError(f"offset is {offset}, but must be from 0 to 2**63 - 1.")
    operands = Operands([array], stream)
    if reading:
        operands.refuse_gradients()
    view = operands.writable_view(0) if reading else operands.view(0)
    report, written = checked_progress(progress), operands.written if reading else None
    _core.move_bytes(os.fsencode(path), view, offset, *operands.order.ready(), report, written)
    finish_writing([operands])


def read_bytes(
    dst: object, path: Path, *, offset: int = 0, stream: object = None, progress: Progress = None
) -> None:
    """Fills `dst`, in any memory and in row-major order, with a file's bytes from `offset` on.

    Raises:
        ValueError: The file ends too soon. Nothing has been written.
        OSError: It cannot be read.
    """
    _move(path, dst, offset, stream, progress, reading=True)


def write_bytes(
    path: Path, src: object, *, offset: int = 0, stream: object = None, progress: Progress = None
) -> None:
    """Writes the bytes of `src` at `offset` in a file, which is created if need be.

    The file is never shortened. Unlike `save`, this changes it in place and does not sync it.
    """
    _move(path, src, offset, stream, progress, reading=False)
