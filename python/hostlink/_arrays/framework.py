"""What hostlink asks of a framework, in three roles: reading arrays, making them, and checkpoints.

The defaults suit a framework with no device arrays of its own. Its results are `hostlink.Array` on
the device and NumPy arrays on the host.
"""

import contextlib
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from .. import _core
from .._base import dtypes
from .._base.error import Error
from .array import Array
from .stored import Record
from .streams import HOST, Order, Stream, StreamSource

A = TypeVar("A")
"""A framework's class of arrays."""
_Memory = TypeVar("_Memory")

Traits: TypeAlias = dict[str, Any]
"""What a checkpoint keeps of an array beyond its elements, as JSON."""

_POOL_ROUNDING = 512

host_caches: list["Allocator[Any]"] = []
"""The frameworks that keep dropped host results for reuse."""


def making_room(allocate: Callable[[int], _Memory], size: int) -> _Memory:
    """Takes host memory, and if there is none, first gives up all that is kept for reuse."""
    with contextlib.suppress(MemoryError, RuntimeError):  # PyTorch raises the second.
        return allocate(size)
    _core.trim_host()
    for each in host_caches:
        each.trim_host()
    return allocate(size)


class Reader(Generic[A]):
    """Describes arrays that the caller has, and hears when they are written."""

    writable = True
    """Whether its arrays can change after they are made."""

    def device_of(self, array: A) -> int:
        return HOST

    def is_whole(self, array: A) -> bool:
        """Whether an array is its elements and no more. Any other moves by its parts."""
        return True

    def plain_device_of(self, array: A) -> int | None:
        """`device_of` an array in memory that is whole and tracks no gradient, or else None."""
        return self.device_of(array)

    def is_host_result(self, array: A) -> bool:
        """Whether `to_host` has nothing to do."""
        return False

    def view(self, array: A, order: Order) -> _core.View:
        """Describes an array for a copy in that order."""
        raise NotImplementedError

    def writable_view(self, array: A, order: Order) -> _core.View:
        return self.view(array, order)

    def record_of(self, array: A) -> Record | None:
        """What holds the values of an array that is parked or offloaded."""
        return None

    def note_write(self, array: A, write: _core.Transfer | None) -> None:
        """Hears that a copy into one of its arrays has started; None means that it has ended."""

    def tracks_gradient(self, array: A) -> bool:
        return False

    def with_gradient(self, result: A, source: A) -> A:
        """`result`, as a function of `source`, which tracks its gradient."""
        raise NotImplementedError


class Allocator(Generic[A]):
    """Makes the arrays that a call returns."""

    name: str | None = None
    """What `framework=` calls it, if it has device arrays of its own."""

    keeps_device_arrays = False
    """Whether its device arrays are what `to_device` returns for it."""

    def template(self, like: _core.View, source: A | None = None) -> A | None:
        """What stands for `source` in making a result whose type or shape differs from it."""
        return None

    def new_on_host(self, like: _core.View, source: A | None) -> tuple[object, _core.View]:
        dtype = dtypes.on_host(like.dtype)
        if like.nbytes < _core.min_host_bytes:
            array = np.empty(like.shape, dtype)
        else:
            array = making_room(_core.host_bytes, like.nbytes).view(dtype).reshape(like.shape)
        return array, _core.view_of_ndarray(array, like.dtype, False)

    def of_host(self, array: object) -> object:
        """Its own array on the host, for one that `new_on_host` made."""
        return array

    def new_on_device(
        self, like: _core.View, source: A | None, order: Order
    ) -> tuple[object, _core.View]:
        """An uninitialised array for `source`'s values, and its view."""
        array = Array._empty(like.shape, like.dtype, order.stream.device)
        return array, array._view

    def new_for_each(
        self, likes: list[_core.View], sources: list[A], order: Order
    ) -> tuple[list[object], list[_core.View]]:
        """`new_on_device` for each source."""
        made = [self.new_on_device(*each, order) for each in zip(likes, sources, strict=True)]
        return [array for array, _ in made], [view for _, view in made]

    def quick_upload(self, array: A) -> A | None:
        """`to_device(array)`, or None if the framework has no shortcut for that array."""
        return None

    def add_slab(
        self, likes: list[_core.View], order: Order, arrays: list[object], views: list[_core.View]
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

    def adopt(self, array: Array) -> object:
        """Its own array over the same memory."""
        return array

    def keep_in_place(self, array: A) -> None:
        """Has the framework refuse, from now on, whatever would free a live host array's memory."""

    def record_stream(self, array: A) -> None:
        """Tells the allocator that an array made for another stream now serves the current one."""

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


class CheckpointForm(Generic[A]):
    """How a checkpoint records an array, and gives it back as it was."""

    saved_as: str | None = None
    """What a checkpoint calls the framework, if a checkpoint can give its arrays back."""

    has_views = False
    """Whether it has `view_within`."""

    def comes_back_as(self, array: A) -> bool:
        """Whether a checkpoint would give back an array of the same class."""
        return self.saved_as is not None

    def traits_of(self, array: A) -> Traits:
        return {}

    def template_with(self, like: _core.View, traits: Traits) -> A | None:
        """The `source` with which to make an array that has those traits."""
        return None

    def with_traits(self, array: A, traits: Traits) -> object:
        """What a checkpoint gives back for an array that `new_on_host` or `new_on_device` made."""
        return array

    def view_within(self, memory: A, offset: int, like: _core.View) -> object:
        """An array with the layout of `like`, which begins `offset` bytes into a new one."""
        raw = np.asarray(memory).reshape(-1).view(np.uint8)
        return np.ndarray(like.shape, dtypes.on_host(like.dtype), raw, offset, like.strides)


class FrameworkOf(StreamSource, Reader[A], Allocator[A], CheckpointForm[A]):
    """One family of arrays."""


Framework: TypeAlias = FrameworkOf[Any]
"""The framework of an array whose class is known only when the program runs."""
