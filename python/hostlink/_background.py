import contextlib
import threading
from typing import Any

from . import _core


def drop_in_background(values: list[Any], host_bytes: int) -> None:
    """Empties a list. Linux is slow to take much memory back, so nobody waits for that."""
    if host_bytes >= _core.background_free_bytes:
        with contextlib.suppress(RuntimeError):  # No thread can be started.
            threading.Thread(target=values.clear, name="hostlink-free").start()
