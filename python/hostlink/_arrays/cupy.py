import contextlib
import types
import weakref

import cupy

from .. import _core
from .._base import dtypes
from .._base.error import Error
from .array import Array
from .framework import FrameworkOf
from .streams import LEGACY, Order, Stream


class _Lease:
    """Memory from one stream's part of CuPy's pool, used in another stream.

    The pool would hand it out again as soon as it was dropped, so it goes back only once the other
    stream has finished what it had by then.
    """

    def __init__(self, memory: cupy.cuda.MemoryPointer) -> None:
        self.memory = memory
        self.users: list[cupy.cuda.Stream] = []
        self._keep_until = _core.keep_until  # The module's names may be gone at shutdown.

    def __del__(self) -> None:
        for user in self.users:
            try:
                self._keep_until(self.memory, self.memory.device_id, user.ptr or 1)
            except RuntimeError:  # A dead context, which the next call reports.
                return


def _over(
    address: int, size: int, owner: object, device: int, shape: tuple[int, ...], dtype: object
) -> cupy.ndarray:
    memory = cupy.cuda.UnownedMemory(address, size, owner, device)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


class Cupy(FrameworkOf[cupy.ndarray]):
    name = saved_as = "cupy"
    keeps_device_arrays = has_views = True

    def __init__(self) -> None:
        self._leases: weakref.WeakValueDictionary[int, _Lease] = weakref.WeakValueDictionary()

    def device_of(self, array: cupy.ndarray) -> int:
        return int(array.device.id)

    def current_device(self) -> int:
        return int(cupy.cuda.runtime.getDevice())

    def current_stream(self, device: int) -> int:
        return int(cupy.cuda.get_current_stream(device).ptr) or LEGACY

    def has_streams(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        stream = cupy.cuda.get_current_stream()
        return bool(stream.ptr and stream.is_capturing())

    def view(self, array: cupy.ndarray, order: Order) -> _core.View:
        dtype = dtypes.from_numpy(array.dtype)
        swapped = not array.dtype.isnative
        return _core.view_of_address(
            array, array.data.ptr, dtype, array.shape, array.strides, swapped, False
        )

    def allocating_in(self, stream: Stream) -> contextlib.AbstractContextManager[object]:
        if stream.handle == LEGACY:
            wrapped = cupy.cuda.Stream.null
        elif hasattr(cupy.cuda.Stream, "from_external"):
            described = types.SimpleNamespace(__cuda_stream__=lambda: (0, stream.handle))
            wrapped = cupy.cuda.Stream.from_external(described)
        else:
            wrapped = cupy.cuda.ExternalStream(stream.handle, stream.device)
        contexts = contextlib.ExitStack()
        contexts.enter_context(cupy.cuda.Device(stream.device))
        contexts.enter_context(wrapped)
        return contexts

    def new_on_device(
        self, like: _core.View, source: cupy.ndarray | None, order: Order
    ) -> tuple[cupy.ndarray, _core.View]:
        device = order.stream.device
        with cupy.cuda.Device(device):
            array = cupy.empty(like.shape, dtypes.to_numpy(like.dtype))
            if order.explicit and array.size > 0:
                lease = self._leases[array.data.ptr] = _Lease(array.data)
                array = _over(array.data.ptr, array.nbytes, lease, device, like.shape, array.dtype)
        return array, self.view(array, order)

    def comes_back_as(self, array: cupy.ndarray) -> bool:
        return type(array) is cupy.ndarray

    def view_within(self, memory: object, offset: int, like: _core.View) -> object:
        if not isinstance(memory, cupy.ndarray):
            return super().view_within(memory, offset, like)
        dtype = dtypes.to_numpy(like.dtype)
        return cupy.ndarray(like.shape, dtype, memory.data + offset, tuple(like.strides))

    def reserve(self, size: int, stream: Stream) -> None:
        with cupy.cuda.Device(stream.device):
            cupy.cuda.alloc(size)

    def is_out_of_memory(self, failure: Exception) -> bool:
        return isinstance(failure, cupy.cuda.memory.OutOfMemoryError)

    def release_cache(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def own_limit(self, device: int) -> tuple[int, str] | None:
        pool = cupy.get_default_memory_pool()
        with cupy.cuda.Device(device):
            limit, used = pool.get_limit(), pool.used_bytes()
        return (max(0, limit - used), "the set_limit of CuPy's memory pool") if limit else None

    def adopt(self, array: Array) -> object:
        address = array._memory.address
        return _over(address, array.nbytes, array, array.device, array.shape, array.dtype)

    def record_stream(self, array: cupy.ndarray) -> None:
        if array.size > 0:
            user = cupy.cuda.get_current_stream(array.device.id)
            self._leases[array.data.ptr].users.append(user)


if _core.emulated():
    raise Error("CuPy cannot use the emulated device. Unset HOSTLINK_DEVICE.", "no_device")

FRAMEWORK = Cupy()
