"""Pinned memory, the pools and the settings."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._arrays import registry
from .._arrays.framework import host_caches
from .._arrays.order import UNORDERED
from .._arrays.streams import HOST, parse_device
from .._base import dtypes
from .._base.dtypes import NumpyArray

Shape = SupportsIndex | Iterable[SupportsIndex]


def new_array(
    shape: Shape, dtype: object, allocate: Callable[[int], NDArray[np.uint8]]
) -> NumpyArray:
    listed = shape if isinstance(shape, Iterable) else [shape]
    extents = tuple(operator.index(extent) for extent in listed)
    element = dtypes.to_numpy(dtypes.from_argument(dtype))
    if isinstance(dtype, str | np.dtype) and not np.dtype(dtype).isnative:
        element = element.newbyteorder()
    size = math.prod(extents) * element.itemsize
    if size >= 2**63 or any(extent < 0 for extent in extents):
        raise ValueError(f"No array has the shape {extents}: it is negative or too large.")
    if size == 0:
        return np.empty(extents, element)
    return allocate(size).view(element).reshape(extents)


def pinned_empty(
    shape: Shape, dtype: object, *, write_combined: bool = False, device: object = None
) -> NumpyArray:
    """An uninitialised NumPy array in pooled pinned memory.

    The pool reuses the memory once the array is dropped and `device` has done the work that it then
    had, any library's copies included. A forked child does not inherit it.

    Args:
        write_combined: For memory that the host only writes: the CPU reads it very slowly.
        device: The one whose NUMA node holds the memory; every device can use it.

    Raises:
        hostlink.Error: The pinned limit would be passed, or the system refused.
    """
    _core.enter()
    near = parse_device(device)
    return new_array(
        shape, dtype, lambda size: _core.pinned_bytes(size, bool(write_combined), near)
    )


def kind_of(array: object) -> str:
    """Where an array is: "pageable", "pinned", "device" or "managed".

    One that is empty, only partly pinned, or in a file counts as pageable.
    """
    _core.enter()
    return _core.kind_of(registry.of(array).view(array, UNORDERED))


class Pin:
    """Keeps an array alive and pinned, until it is closed or dropped. A context manager."""

    __module__ = "hostlink"
    __slots__ = ("_pin",)

    def __init__(self, array: object) -> None:
        _core.enter()
        framework = registry.of(array)
        if framework.device_of(array) != HOST:
            raise ValueError("Only host memory can be pinned, and this array is on a device.")
        self._pin = _core.Pin(framework.view(array, UNORDERED))
        framework.keep_in_place(array)

    def close(self) -> None:
        """Unpins, after hostlink's copies on the array. The driver waits for the whole device."""
        self._pin.close()

    def __enter__(self) -> "Pin":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def pin(array: object) -> Pin:
    """Pins an array where it is, so that every library copies it at the speed of the link.

    Use the result in a `with` statement, or keep it and `close()` it. A tensor can no longer be
    resized or moved to shared memory, even after that.

    Raises:
        ValueError: The array is not in host memory, or only part of it is pinned already.
        hostlink.Error: The pinned limit would be passed, or the system refused.
    """
    return Pin(array)


def pool_stats() -> dict[str, int]:
    """Where hostlink's memory is, in bytes.

    Pinned: "in_use" by live arrays, "deferred" until copies end, "cached" in the pool, "registered"
    by `pin`, "staging" for pageable copies, and the "limit" on their sum. Kept from dropped results
    for reuse: "recycled_host" and "recycled_device".
    """
    _core.enter()
    stats = _core.pool_stats()
    stats["recycled_host"] += sum(each.recycled_host_bytes() for each in host_caches)
    return stats


def trim() -> int:
    """Frees cached and spare memory and the last save's snapshot, and returns the host bytes.

    If there is any pinned or device memory to free, the driver waits for the whole device.
    """
    _core.enter()
    freed = _core.trim()
    for each in host_caches:
        freed += each.recycled_host_bytes()
        each.trim_host()
    return freed


def configure(
    *,
    threads: int | None = None,
    pinned_limit: int | str | None = None,
    kernels: bool | None = None,
    gpudirect_storage: str | bool | None = None,
) -> None:
    """Changes the process's settings, all or none. It needs no GPU.

    Args:
        threads: Worker threads, 1 to 256. Overrides HOSTLINK_THREADS.
        pinned_limit: The most host memory that hostlink pins, in bytes or as text such as "2GiB".
            Overrides HOSTLINK_PINNED_LIMIT.
        kernels: False keeps copies off the GPU's SMs, at a cost to scattered device ends.
            Overrides HOSTLINK_KERNELS.
        gpudirect_storage: Whether files are read through cuFile: "off", "on", or "auto", which
            never takes its compatibility mode. Overrides HOSTLINK_GPUDIRECT_STORAGE.
    """
    if not isinstance(gpudirect_storage, str | bool | None):
        raise TypeError(f'gpudirect_storage is {gpudirect_storage!r}, not "off", "on" or "auto".')
    if kernels is not None and not isinstance(kernels, bool):
        raise TypeError(f"kernels is {kernels!r}, but must be True or False.")
    if isinstance(pinned_limit, str):
        pinned_limit = _core.parse_size(pinned_limit, "pinned_limit")
    for name, value, bits in (("threads", threads, 31), ("pinned_limit", pinned_limit, 63)):
        if value is None:
            continue
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"{name} is {value!r}, but must be an integer.")
        if not 0 <= value < 2**bits:
            raise ValueError(f"{name} is {value}, which is out of range.")
    storage = None if gpudirect_storage is None else str(gpudirect_storage)
    _core.configure(threads, pinned_limit, kernels, storage)
