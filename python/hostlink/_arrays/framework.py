import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._base import dtypes
from .._base.error import Error
from .._base.messages import TreePath
from .._trees.tree import Parts
from .array import Array
from .streams import HOST, LEGACY, Order, Stream

if TYPE_CHECKING:
    from .._transfer.tree_move import TreeMove

_POOL_ROUNDING = 512


def making_room(allocate: Callable[[int], Any], size: int) -> Any:
    """Takes host memory, and if there is none, first gives up all that is kept for reuse."""
    with contextlib.suppress(MemoryError, RuntimeError):  # PyTorch raises the second.
        return allocate(size)
    from .registry import in_use

    _core.trim_host()
    for each in in_use():
        each.trim_host()
    return allocate(size)


class Framework:
    """How one family of arrays is read, made and ordered.

    The defaults suit one with no device arrays and no streams of its own: its results are
    `hostlink.Array` on the device and NumPy arrays on the host.
    """

    name: str | None = None
    """What `framework=` calls it, if it has device arrays of its own."""

    keeps_device_arrays = False
    """Whether its device arrays are what `to_device` returns for it."""

    writable = True
    """Whether its arrays can change after they are made."""

    saved_as: str | None = None
    """What a checkpoint calls it, if a checkpoint can give its arrays back."""

    has_views = False
    """Whether it has `view_within`."""

    def comes_back_as(self, array: Any) -> bool:
        """Whether a checkpoint would give back an array of the same class."""
        return self.saved_as is not None and self.is_whole(array)

    def traits_of(self, array: Any) -> dict[str, Any]:
        """What a checkpoint keeps of an array beyond its elements, as JSON."""
        return {}

    def template_with(self, like: _core.View, traits: dict[str, Any]) -> Any:
        return self.template(like)

    def with_traits(self, array: Any, traits: dict[str, Any]) -> Any:
        """What a checkpoint gives back for an array that `new_on_host` or `new_on_device` made."""
        return array

    def view_within(self, memory: Any, offset: int, like: _core.View) -> Any:
        """An array with the layout of `like`, which begins `offset` bytes into a new one."""
        raw = memory.reshape(-1).view(np.uint8)
        return np.ndarray(like.shape, dtypes.on_host(like.dtype), raw, offset, like.strides)

    def device_of(self, array: Any) -> int:
        return HOST

    def current_device(self) -> int:
        return _core.choose_device(None)

    def current_stream(self, device: int) -> int:
        return LEGACY

    def has_streams(self) -> bool:
        """Whether it may have work in flight that a copy must follow."""
        return False

    def is_capturing(self) -> bool:
        return False

    def is_whole(self, array: Any) -> bool:
        """Whether an array is its elements and no more. Otherwise it moves by `parts_of`."""
        return True

    def plain_device_of(self, array: Any) -> int | None:
        """`device_of` an array that is whole and tracks no gradient, and otherwise None."""
        return self.device_of(array)

    def quick_upload(self, array: Any) -> Any:
        """`to_device(array)`, or None if the framework has no shortcut for that array."""
        return None

    def parts_of(self, array: Any, move: "TreeMove", path: TreePath) -> Parts:
        raise NotImplementedError

    def view(self, array: Any, order: Order) -> _core.View:
        """Describes an array for a copy in that order."""
        raise NotImplementedError

    def writable_view(self, array: Any, order: Order) -> _core.View:
        return self.view(array, order)

    def note_write(self, array: Any, write: _core.Transfer | None) -> None:
        """Hears that a copy into one of its arrays has started; None means that it has ended."""

    def tracks_gradient(self, array: Any) -> bool:
        return False

    def with_gradient(self, result: Any, source: Any) -> Any:
        """`result`, as a function of `source`, which tracks its gradient."""
        raise NotImplementedError

    def allocating_in(self, stream: Stream) -> contextlib.AbstractContextManager[Any]:
        """Makes `stream` current, so that new arrays take memory that it may write at once."""
        return contextlib.nullcontext()

    def allocating_for(self, order: Order) -> contextlib.AbstractContextManager[Any]:
        return self.allocating_in(order.stream) if order.explicit else contextlib.nullcontext()

    def new_on_device(self, like: _core.View, source: Any, order: Order) -> tuple[Any, _core.View]:
        """An uninitialised array for `source`'s values, and its view."""
        array = Array._empty(like.shape, like.dtype, order.stream.device)
        return array, array._view

    def new_for_each(
        self, likes: list[_core.View], sources: list[Any], order: Order
    ) -> tuple[list[Any], list[_core.View]]:
        """`new_on_device` for each source."""
        made = [self.new_on_device(*each, order) for each in zip(likes, sources, strict=True)]
        return [array for array, _ in made], [view for _, view in made]

    def template(self, like: _core.View, source: Any = None) -> Any:
        """What stands for `source` in making a result whose type or shape differs from it."""

    def add_slab(
        self, likes: list[_core.View], order: Order, arrays: list[Any], views: list[_core.View]
    ) -> None:
        """Appends a new device array and its view for each of `likes`, from one allocation."""
        try:
            self.reserve(
                sum(-(-like.nbytes // _POOL_ROUNDING) * _POOL_ROUNDING for like in likes),
                order.stream,
            )
        except Exception as failure:  # The pieces may still fit in what the pool has.
            if not self.is_out_of_memory(failure):
                raise
        for like in likes:
            array, view = self.new_on_device(like, None, order)
            arrays.append(array)
            views.append(view)
            del array, view

    def reserve(self, size: int, stream: Stream) -> None:
        """Leaves a free block in its pool, from which the next arrays are then cut."""

    def is_out_of_memory(self, failure: Exception) -> bool:
        return isinstance(failure, Error) and failure.code == "out_of_device_memory"

    def release_cache(self) -> None:
        """Gives the device back what its pool does not use."""

    def own_limit(self, device: int) -> tuple[int, str] | None:
        """The room that a cap on its pool leaves, and the setting that raises the cap."""
        return None

    def recycled_host_bytes(self) -> int:
        """What it keeps of dropped host results, beside what the library keeps."""
        return 0

    def trim_host(self) -> None:
        """Frees what `recycled_host_bytes` counts."""

    def adopt(self, array: Array) -> Any:
        """Its own array over the same memory."""
        return array

    def record_stream(self, array: Any) -> None:
        """Tells the allocator that an array made for another stream now serves the current one."""

    def of_host(self, array: Any) -> Any:
        """Its own array on the host, for one that `new_on_host` made."""
        return array

    def is_host_result(self, array: Any) -> bool:
        """Whether `to_host` has nothing to do."""
        return False

    def new_on_host(self, like: _core.View, source: Any) -> tuple[Any, _core.View]:
        dtype = dtypes.on_host(like.dtype)
        if like.nbytes < _core.min_host_bytes:
            array = np.empty(like.shape, dtype)
        else:
            array = making_room(_core.host_bytes, like.nbytes).view(dtype).reshape(like.shape)
        return array, _core.view_of_ndarray(array, like.dtype, False)
