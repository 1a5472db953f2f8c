import functools
import operator
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from typing import Any

from .. import _core
from .._arrays import registry
from .._arrays.conversion import parse_conversion
from .._arrays.streams import parse_device
from .._base.messages import Step
from .._trees.tree import Tree
from .upload import Upload

_BATCH = (None, Step())
"""A batch is a leaf like those in it, so that one of text passes through."""


@functools.cache
def _side_stream(device: int) -> int:
    """One for each device, since frameworks cache memory by stream."""
    return _core.create_stream(device)


class _Ahead:
    """One batch on its way to the device."""

    def __init__(self, batch: object, upload: Upload) -> None:
        _core.enter()
        self._upload = upload
        tree = Tree(batch, upload.open(batch, _BATCH), upload.open, _BATCH)
        results = upload.begin(tree)
        self._started = upload.pairs and upload.pairs.start(_core.copy_async)
        if tree.runs_code:
            self.wait()
        self._result = tree.rebuild(results)

    def wait(self) -> None:
        if self._started:
            self._started.wait()

    def deliver(self) -> object:
        self.wait()
        self._upload.record_streams()
        return self._result


def _run(
    producer: Iterator[object], depth: int, new_upload: Callable[[], Upload]
) -> Generator[object, None, None]:
    ahead: deque[_Ahead] = deque()

    def fetch() -> bool:
        # The producer may reuse its buffers, so it resumes only once they have been read.
        if ahead:
            ahead[-1].wait()
        try:
            tree = next(producer)
        except StopIteration:
            return False
        ahead.append(_Ahead(tree, new_upload()))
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
    batches: Iterable[Any],
    *,
    depth: int = 2,
    device: object = None,
    framework: str | None = None,
    float_dtype: object = None,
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
        float_dtype: As for `to_device`.
    """
    new_upload = _uploads(depth, device, framework, float_dtype)
    return _run(iter(batches), depth, new_upload)


def _uploads(
    depth: int, device: object, framework: str | None, float_dtype: object
) -> Callable[[], Upload]:
    """Checks the arguments, and returns what makes each batch's upload."""
    _core.enter()
    if operator.index(depth) < 1:
        raise ValueError(f"depth is {depth}, but must be at least 1.")
    target = None if framework is None else registry.named(framework)
    number = _core.choose_device(parse_device(device))
    conversion, warned = parse_conversion(None, float_dtype), set[str]()

    def new_upload() -> Upload:
        upload = Upload(_side_stream(number), number, target, conversion, snapshot=True)
        upload.warned = warned
        return upload

    return new_upload


class Prefetcher:
    """A loader whose every epoch goes through `prefetch`, with the same arguments.

    It has the loader's length and attributes, such as `dataset` and `sampler`.

    Attributes:
        loader: What it wraps, which must give a new iterator each time.
    """

    __module__ = "hostlink"

    def __init__(
        self,
        loader: Iterable[Any],
        *,
        depth: int = 2,
        device: object = None,
        framework: str | None = None,
        float_dtype: object = None,
    ) -> None:
        # A loader with a length may be its own iterator, and start again in `__iter__`.
        if isinstance(loader, Iterator) and not isinstance(loader, Sized):
            raise TypeError("An iterator serves only one epoch. Give a loader, or use prefetch.")
        if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
            raise TypeError(f"{type(loader).__name__} is not iterable.")
        self.loader = loader
        self._depth, self._new_upload = depth, _uploads(depth, device, framework, float_dtype)

    def __iter__(self) -> Generator[Any, None, None]:
        return _run(iter(self.loader), self._depth, self._new_upload)

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name == "loader" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.loader, name)
