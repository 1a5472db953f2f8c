"""Changes a run's files on another thread, in order."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from ..._base.messages import quoted


class _Change(NamedTuple):
    path: str
    ended: Future[None]
    is_save: bool


class Background:
    """After a change has failed, only a new save runs. So no older file is removed."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "hostlink-checkpoint")
        self._changes = collections.deque[_Change]()
        self._has_failed = False

    def add(
        self, path: str, change: Callable[[], object], release: Callable[[], None] | None = None
    ) -> None:
        """A save has a `release`, which is called whether or not the save has run."""
        self._has_failed &= release is None
        if self._has_failed:
            return
        before = self._changes[-1].ended if self._changes else None

        def run() -> None:
            nonlocal before
            try:
                if before is not None:
                    before.result()
                change()
            finally:
                before = None
                if release is not None:
                    release()

        self._changes.append(_Change(path, self._thread.submit(run), release is not None))

    def poll(self) -> None:
        """Raises a failure, once."""
        while self._changes and self._changes[0].ended.done():
            if (failure := self._changes[0].ended.exception()) is None:
                self._changes.popleft()
                continue
            wait([each.ended for each in self._changes])
            lead = f"The background save of {quoted(self._changes[0].path)} failed."
            self._changes.clear()
            self._has_failed = True
            if isinstance(failure, OSError) and failure.errno:
                raise OSError(failure.errno, f"{lead} {failure.strerror}") from failure
            raise RuntimeError(f"{lead} {failure}") from failure

    def finish(self, *, path: str | None = None, spared_saves: int = 0) -> None:
        """Waits for every change, or for those of one path, or until so many saves remain."""
        due = [each for each in self._changes if path in (None, each.path)]
        due = [each for each in due if each.is_save][:-spared_saves] if spared_saves else due
        wait([each.ended for each in due])
        self.poll()
