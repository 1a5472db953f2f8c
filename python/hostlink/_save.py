import os
from collections.abc import Mapping
from typing import Any

from . import _core
from ._file import Path, Progress, checked_progress, checked_text
from ._messages import quoted
from ._operands import Operands, frameworks_by_name


def save(
    path: Path,
    tensors: Mapping[str, Any],
    *,
    metadata: Mapping[str, str] | None = None,
    stream: Any = None,
    progress: Progress = None,
) -> None:
    """Writes a safetensors file, and returns when it is on the disk.

    It writes a temporary file, syncs it and then renames it, so `path` holds either its old
    contents or all of the new ones.

    Args:
        path: If it is a symbolic link, its target is replaced.
        tensors: Arrays by name, in any memory and with any strides. Tied ones are each written.
        metadata: Strings to store with them.
        stream: As for `copy`.
        progress: Called with the bytes that are done and their total, about ten times a second.

    Raises:
        TypeError: Something is not an array or not a string.
        ValueError: The format has no type for an array.
        OSError: The file cannot be written. The old one is intact.
    """
    _core.enter()
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"tensors is {type(tensors).__name__}. Give a dict of arrays, or use save_array."
        )
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata is {type(metadata).__name__}. Give a dict of strings.")
    strings = {
        checked_text(key, "A metadata key"): checked_text(value, f"The metadata {quoted(key)}")
        for key, value in (metadata or {}).items()
    }
    operands = Operands(list(tensors.values()), stream, frameworks=frameworks_by_name(tensors))
    views = {name: operands.view(index) for index, name in enumerate(tensors)}
    _core.save(
        os.fsencode(path), views, strings, *operands.order.ready(), checked_progress(progress)
    )


def save_array(path: Path, array: Any, *, stream: Any = None, progress: Progress = None) -> None:
    """Writes an .npy file under exactly that name. The rest is as for `save`."""
    _core.enter()
    operands = Operands([array], stream)
    view = operands.view(0)
    _core.save_array(os.fsencode(path), view, *operands.order.ready(), checked_progress(progress))
