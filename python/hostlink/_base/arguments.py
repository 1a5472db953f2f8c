"""The kinds of argument that many calls share, and their checks."""

import operator
import os
from collections.abc import Callable
from typing import SupportsIndex, TypeAlias

from .. import _core
from .messages import shown

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Progress: TypeAlias = Callable[[int, int], object] | None

_MEMORIES = ("auto", "pageable", "pinned")
AUTOMATIC, PAGEABLE, PINNED, PREFERABLY_PINNED = range(4)
"""The values of the C++ `stash_memory`."""


def checked_progress(progress: Progress) -> Progress:
    if progress is not None and not callable(progress):
        raise TypeError("progress must be callable.")
    return progress


def checked_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, and {shown(value)} is {type(value).__name__}.")
    value.encode()  # Raises on half of a surrogate pair.
    return value


def parse_bytes(size: object, name: str) -> int:
    if isinstance(size, str):
        return _core.parse_size(size, name)
    if isinstance(size, bool) or not isinstance(size, SupportsIndex):
        raise TypeError(f'{name} is {shown(size)}. Give bytes, or text such as "4GiB".')
    return operator.index(size)


def parse_size(size: object, name: str) -> int:
    parsed = parse_bytes(size, name)
    if not 0 <= parsed < 2**63:
        raise ValueError(f"{name} is {parsed}, which is out of range.")
    return parsed


def parse_shard_size(size: object) -> int | None:
    return None if size is None else parse_size(size, "shard_size")


def parse_memory(memory: object, auto: int = AUTOMATIC) -> int:
    """The C++ `stash_memory`, which is `auto` for "auto"."""
    if not isinstance(memory, str) or memory not in _MEMORIES:
        raise ValueError(f'memory is {shown(memory)}, but must be "auto", "pageable" or "pinned".')
    return _MEMORIES.index(memory) or auto
