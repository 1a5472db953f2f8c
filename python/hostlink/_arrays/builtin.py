"""NumPy, the buffer protocol and hostlink's own arrays and entries."""

import sys
from typing import Any

import numpy as np

from .. import _core
from .._base import dtypes
from .._base.dtypes import NumpyArray
from .array import Array
from .entry import Entry
from .framework import FrameworkOf, Traits
from .streams import Order


class Numpy(FrameworkOf[NumpyArray]):
    saved_as = "numpy"
    has_views = True

    def comes_back_as(self, array: NumpyArray) -> bool:
        return type(array) is np.ndarray

    def traits_of(self, array: NumpyArray) -> Traits:
        return {} if array.dtype.isnative else {"swapped": True}

    def with_traits(self, array: NumpyArray, traits: Traits) -> NumpyArray:
        if traits.get("swapped"):
            return array.byteswap().view(array.dtype.newbyteorder())
        return array

    def recognises(self, leaf: object) -> bool:
        if isinstance(leaf, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise TypeError("A masked array would lose its mask. Copy its data and mask apart.")
        return isinstance(leaf, np.ndarray)

    def view(self, array: NumpyArray, order: Order) -> _core.View:
        dtype = array.dtype
        return _core.view_of_ndarray(array, dtypes.from_numpy(dtype), not dtype.isnative)

    def is_host_result(self, array: NumpyArray) -> bool:
        return True


class Buffers(FrameworkOf[object]):
    def recognises(self, leaf: object) -> bool:
        try:
            memoryview(leaf)  # type: ignore[arg-type]
        except TypeError:
            return False
        return True

    def view(self, array: Any, order: Order) -> _core.View:
        # The memoryview also stops the exporter from resizing while the copy runs.
        return NUMPY.view(np.asarray(memoryview(array)), order)


class Own(FrameworkOf[Array]):
    saved_as = "hostlink"
    keeps_device_arrays = True

    def device_of(self, array: Array) -> int:
        return array.device

    def view(self, array: Array, order: Order) -> _core.View:
        if order.follows:
            array._follow_writes(order.stream.handle)
        return array._view

    def add_slab(
        self, likes: list[_core.View], order: Order, arrays: list[object], views: list[_core.View]
    ) -> None:
        memories = _core.allocate_slab(order.stream.device, likes)
        for memory, like in zip(memories, likes, strict=True):
            array = Array._over(memory, like.shape, like.dtype)
            arrays.append(array)
            views.append(array._view)

    def note_write(self, array: Array, write: _core.Transfer | None) -> None:
        if write is not None:
            array._note_write(write)


class Entries(FrameworkOf[Entry]):
    def view(self, array: Entry, order: Order) -> _core.View:
        _core.inflate(array._view)
        return array._view


NUMPY = Numpy()
BUFFERS = Buffers()
OWN = Own()
ENTRIES = Entries()
