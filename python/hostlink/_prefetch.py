import functools
import operator
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from . import _core, _frameworks
from ._frameworks.base import Framework
from ._move import Upload, map_arrays
from ._order import choose_order
from ._streams import HOST, Stream, parse_device


@functools.cache
def _side_stream(device: int) -> int:
    """One for each device, since frameworks cache memory by stream."""
    return _core.create_stream(device)


class _Ahead:
    """One batch on its way to the device."""

    def __init__(self, tree: Any, device: int, target: Framework | None) -> None:
        _core.enter()
        self._upload = upload = Upload(_side_stream(device), device, target, snapshot=True)
        side, followed = Stream(device, _side_stream(device)), set()

        def add(array: Any, framework: Framework) -> Any:
            place = (framework, framework.device_of(array))
            if framework.writable and place[1] != HOST and place not in followed:
                followed.add(place)  # The producer wrote it where `to_device` would read it.
                usual = choose_order(target or framework, [place], None, device)
                for each in (usual.stream, *usual.others):
                    _core.wait_stream(*side, *each)
            return upload.add(array, framework)

        try:
            self._result = map_arrays(add, tree)
        finally:
            upload.close()
        self._started = _core.copy_async(upload.dst, upload.src, *side)
        upload.dst, upload.src = [], []  # The transfer alone keeps the sources.

    def wait(self) -> None:
        self._started.wait()

    def deliver(self) -> Any:
        self.wait()
        self._upload.record_streams()
        return self._result


def _run(
    producer: Iterator[Any], depth: int, device: int, target: Framework | None
) -> Generator[Any, None, None]:
    ahead: deque[_Ahead] = deque()

    def fetch() -> bool:
        # The producer may reuse its buffers, so it resumes only once they have been read.
        if ahead:
            ahead[-1].wait()
        try:
            tree = next(producer)
        except StopIteration:
            return False
        ahead.append(_Ahead(tree, device, target))
        return True

    try:
        try:
            while fetch():
                if len(ahead) > depth:
                    yield ahead.popleft().deliver()
        except Exception:
            while ahead:  # What came before the failure is delivered before it.
                yield ahead.popleft().deliver()
            raise
        while ahead:
            yield ahead.popleft().deliver()
    finally:
        if ahead:
            ahead[-1].wait()


def prefetch(
    batches: Iterable[Any], *, depth: int = 2, device: Any = None, framework: str | None = None
) -> Generator[Any, None, None]:
    """Yields `to_device` of each batch, uploading on a side stream while the caller computes.

    The producer runs on the calling thread, and may reuse its buffers. If it raises, the batches
    before that are yielded first. Each batch has arrived when it is yielded, and is the caller's to
    keep. Like any generator, the result can be iterated once.

    Args:
        batches: Any iterable, such as a `DataLoader`.
        depth: How many batches are kept ahead of the one that the caller has.
        device: As for `to_device`. None is the device that is current now.
        framework: As for `to_device`.
    """
    _core.enter()
    if operator.index(depth) < 1:
        raise ValueError(f"depth is {depth}, but must be at least 1.")
    target = None if framework is None else _frameworks.named(framework)
    return _run(iter(batches), depth, _core.choose_device(parse_device(device)), target)
