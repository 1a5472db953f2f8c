import contextlib
import threading
from typing import Any

from . import _core


def drop_in_background(values: list[Any], host_bytes: int) -> threading.Thread | None:
    """Empties a list. Linux is slow to take much memory back, so a thread waits for that."""
    if host_bytes >= _core.background_free_bytes:
        with contextlib.suppress(RuntimeError):  # No thread can be started.
            thread = threading.Thread(target=values.clear, name="hostlink-free")
            thread.start()
            return thread
    return None
