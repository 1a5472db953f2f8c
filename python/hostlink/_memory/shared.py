"""Host memory that several processes use."""

import dataclasses

import numpy as np

from .. import _core
from .._arrays import registry
from .._arrays.order import UNORDERED
from .._base import dtypes
from .._base.dtypes import NumpyArray, NumpyType
from .pools import Shape, new_array


def shared_empty(shape: Shape, dtype: object, *, pin: bool = True) -> NumpyArray:
    """A NumPy array of zeros that other processes can open through `share`, at pinned speed.

    The memory goes when the last process drops it or dies. Ordering their accesses is up to them.

    Args:
        pin: Whether this process pins it. One that does not needs no GPU and no context. A forked
            child, which cannot use CUDA, never pins.
    """
    return new_array(shape, dtype, lambda size: _core.shared_bytes(size, bool(pin)))


@dataclasses.dataclass(frozen=True)
class SharedHandle:
    """What `share` returns. Pickle it to another process, which must have the same user."""

    __module__ = "hostlink"

    text: str
    """What C++'s `shared_buffer::open` takes for the whole buffer."""
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: NumpyType

    def open(self, *, pin: bool = True) -> NumpyArray:
        """The array, over the same memory. `pin` is as for `shared_empty`.

        Raises:
            OSError: The process that made the handle no longer has the array.
        """
        if not self.text:
            return np.empty(self.shape, self.dtype)
        memory = _core.open_shared(self.text, bool(pin))
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


def share(array: object) -> SharedHandle:
    """A handle to an array from `shared_empty`, or to a view of one.

    It can be opened for as long as this process keeps the array.

    Raises:
        ValueError: The array is in any other memory, such as managed memory.
    """
    view = registry.of(array).view(array, UNORDERED)
    text, offset = _core.find_shared(view) if view.size else ("", 0)
    dtype = array.dtype if isinstance(array, np.ndarray) else dtypes.on_host(view.dtype)
    return SharedHandle(text, offset, view.shape, tuple(view.strides), dtype)
