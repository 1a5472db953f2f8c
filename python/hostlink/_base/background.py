import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

from .. import _core

_Value = TypeVar("_Value")


def drop_in_background(
    values: list[_Value], host_bytes: int, empty: Callable[[list[_Value]], None] = list.clear
) -> threading.Thread | None:
    """Empties a list. Linux is slow to take much memory back, so a thread waits for that."""
    if host_bytes >= _core.background_free_bytes:
        with contextlib.suppress(RuntimeError):  # No thread can be started.
            thread = threading.Thread(target=empty, args=(values,), name="hostlink-free")
            thread.start()
            return thread
    return None
