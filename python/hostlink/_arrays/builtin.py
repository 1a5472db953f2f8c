"""NumPy, the buffer protocol and hostlink's own arrays and entries."""

import sys
from typing import Any

import numpy as np

from .. import _core
from .._base import dtypes
from .array import Array
from .entry import Entry
from .framework import Framework
from .streams import Order


class Numpy(Framework):
    saved_as = "numpy"
    has_views = True

    def comes_back_as(self, array: Any) -> bool:
        return type(array) is np.ndarray

    def traits_of(self, array: Any) -> dict[str, Any]:
        return {} if array.dtype.isnative else {"swapped": True}

    def with_traits(self, array: Any, traits: dict[str, Any]) -> Any:
        if traits.get("swapped"):
            return array.byteswap().view(array.dtype.newbyteorder())
        return array

    def recognises(self, leaf: Any) -> bool:
        if isinstance(leaf, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise TypeError("A masked array would lose its mask. Copy its data and mask apart.")
        return isinstance(leaf, np.ndarray)

    def view(self, array: Any, order: Order) -> _core.View:
        dtype = array.dtype
        return _core.view_of_ndarray(array, dtypes.from_numpy(dtype), not dtype.isnative)

    def is_host_result(self, array: Any) -> bool:
        return True


class Buffers(Framework):
    def recognises(self, leaf: Any) -> bool:
        try:
            memoryview(leaf)
        except TypeError:
            return False
        return True

    def view(self, array: Any, order: Order) -> _core.View:
        # The memoryview also stops the exporter from resizing while the copy runs.
        return NUMPY.view(np.asarray(memoryview(array)), order)


class Own(Framework):
    saved_as = "hostlink"
    keeps_device_arrays = True

    def device_of(self, array: Array) -> int:
        return array.device

    def view(self, array: Array, order: Order) -> _core.View:
        if order.follows:
            array._follow_writes(order.stream.handle)
        return array._view

    def add_slab(
        self, likes: list[_core.View], order: Order, arrays: list[Any], views: list[_core.View]
    ) -> None:
        memories = _core.allocate_slab(order.stream.device, likes)
        for memory, like in zip(memories, likes, strict=True):
            arrays.append(Array._over(memory, like.shape, like.dtype))
            views.append(arrays[-1]._view)

    def note_write(self, array: Array, write: _core.Transfer | None) -> None:
        if write is not None:
            array._note_write(write)


class Entries(Framework):
    def view(self, array: Entry, order: Order) -> _core.View:
        _core.inflate(array._view)
        return array._view


NUMPY = Numpy()
BUFFERS = Buffers()
OWN = Own()
ENTRIES = Entries()
