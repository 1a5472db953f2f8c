"""Reads the first arrays of a large load while the rest are still being allocated."""

import contextlib
import threading
from collections.abc import Sequence

from . import _core
from ._batch import Batch
from ._file import Progress
from ._streams import PER_THREAD

# Allocating takes about a fifteenth of the time of reading, so this share of a load outlasts it.
_SHARE = 12
# Less gains less than a thread costs.
_LEAST_BYTES = 64 << 20


class _StoppedError(Exception):
    pass


class HeadStart:
    """A context manager, which stops its reading as it ends.

    The reading gets the other thread, since frameworks choose their pools by the calling one.
    """

    def __init__(self, batch: Batch, names: Sequence[str]) -> None:
        self._batch, self._names = batch, names
        self._total = sum(each.nbytes for each in batch.src)
        self._reader: threading.Thread | None = None
        self._failure: BaseException | None = None
        self._stopped = False
        self._count = 0
        self._heard: tuple[int, int] | None = None

    def offer(self) -> None:
        """Starts on the destinations that the batch has so far, once they are enough."""
        if self._reader is not None or self._batch.stream.handle == PER_THREAD:
            return
        dst = self._batch.dst.copy()
        src = self._batch.src[: len(dst)]
        size = sum(each.nbytes for each in src)
        if not max(_LEAST_BYTES, self._total // _SHARE) <= size <= self._total // 2:
            return
        reader = threading.Thread(target=self._read, args=(dst, src), name="hostlink-load")
        with contextlib.suppress(RuntimeError):  # Under a limit on threads, `run` reads it all.
            reader.start()
            self._reader, self._count = reader, len(dst)

    def _read(self, dst: list[_core.View], src: list[_core.View]) -> None:
        def note(done: int, total: int) -> None:
            self._heard = (done, total)
            if self._stopped:
                raise _StoppedError

        try:
            _core.run(dst, src, self._names[: len(dst)], *self._batch.stream, note)
        except BaseException as failure:
            self._failure = failure
        dst.clear()

    def run(self, progress: Progress) -> None:
        """Reads the rest, and returns when all has arrived."""
        batch, reader = self._batch, self._reader
        if reader is None:
            batch.run(progress, self._names)
            return

        def check(wait: bool) -> None:
            if wait:
                reader.join()
            if self._failure is not None:
                raise self._failure

        def report(done: int, total: int) -> None:
            check(wait=done == total)
            if progress is not None and (head := self._heard) is not None:
                progress(done + head[0], total + head[1])

        rest = slice(self._count, None)
        _core.run(batch.dst[rest], batch.src[rest], self._names[rest], *batch.stream, report)
        check(wait=True)

    def __enter__(self) -> "HeadStart":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped = True
        if self._reader is not None:
            self._reader.join()
