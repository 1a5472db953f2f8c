"""What a careful user of PyTorch writes in place of hostlink: copies through pinned buffers."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

BUFFER_MIB = (16, 64)


class Staging:
    """Two pinned buffers. PyTorch's threads fill or empty one while the other crosses the link."""

    def __init__(self, mib: int) -> None:
        self._size = mib << 20
        buffers = [torch.empty(self._size, dtype=torch.uint8, pin_memory=True) for _ in range(2)]
        self._buffers = itertools.cycle([(each, torch.cuda.Event()) for each in buffers])

    def _chunks(self, on_device: Any) -> Iterator[tuple[slice, Any, Any]]:
        """Some rows, a buffer of their type and shape, and the event of its last transfer."""
        count = self._size // on_device[0].nbytes
        for begin in range(0, len(on_device), count):
            rows, (buffer, crossed) = slice(begin, begin + count), next(self._buffers)
            chunk = on_device[rows]
            yield rows, buffer[: chunk.nbytes].view(chunk.dtype).view(chunk.shape), crossed

    def upload(self, dst: Any, src: Any, index: Any = None) -> Any:
        """Enqueues `dst[:] = src`, or `dst[:] = src[index]`."""
        for rows, buffer, crossed in self._chunks(dst):
            crossed.synchronize()
            if index is None:
                buffer.copy_(src[rows])
            else:
                torch.index_select(src, 0, index[rows], out=buffer)
            dst[rows].copy_(buffer, non_blocking=True)
            crossed.record()
        return dst

    def download(self, dst: Any, src: Any, index: Any = None) -> Any:
        """Does `dst[:] = src`, or `dst[index] = src`."""

        def empty(rows: slice, buffer: Any, crossed: Any) -> None:
            crossed.synchronize()
            if index is None:
                dst[rows].copy_(buffer)
            else:
                dst.index_copy_(0, index[rows], buffer)

        previous = None
        for rows, buffer, crossed in self._chunks(src):
            buffer.copy_(src[rows], non_blocking=True)
            crossed.record()
            if previous:
                empty(*previous)
            previous = rows, buffer, crossed
        empty(*previous)
        return dst


_shared = functools.cache(Staging)


def staged(copy: Callable[[Staging], Any]) -> dict[str, Callable[[], Any]]:
    """The copy with each size of buffer, by a description. The buffers are already pinned."""
    return {
        f"pinned {mib} MiB buffers by hand": functools.partial(copy, _shared(mib))
        for mib in BUFFER_MIB
    }
