"""JAX. It has no current stream: each array knows the event that makes it ready."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .. import _core
from .._base import dtypes
from .array import Array
from .framework import FrameworkOf, Traits
from .protocols import view_through_dlpack
from .streams import HOST, Order, StreamSource


def _only_device(array: jax.Array) -> jax.Device:
    if isinstance(array, jax.core.Tracer):
        raise TypeError("A traced array has no memory yet. Copy outside jit, grad and vmap.")
    devices = array.devices()
    if len(devices) != 1:
        raise ValueError("The array is sharded over several devices. Copy each shard's data.")
    return next(iter(devices))


def _in_host_memory(array: jax.Array) -> bool:
    """A GPU's array may be offloaded, as to "pinned_host"."""
    return str(array.sharding.memory_kind).endswith("_host")


def _supported(dtype: int) -> dtypes.NumpyType:
    wanted = dtypes.to_numpy(dtype)
    if jax.dtypes.canonicalize_dtype(wanted) != wanted:
        raise TypeError(f"JAX would narrow {wanted}. Set jax_enable_x64, or convert it first.")
    return wanted


@functools.lru_cache(maxsize=1024)
def _allocator(
    shape: tuple[int, ...], dtype: dtypes.NumpyType, device: int
) -> Callable[[], jax.Array]:
    """A compiled function that returns a new array, uninitialised where JAX can do that."""
    devices = {each.local_hardware_id: each for each in jax.local_devices(backend="gpu")}
    if device not in devices:
        raise ValueError(f"JAX does not use device {device} in this process.")
    empty = getattr(jax.lax, "empty", jnp.zeros)
    newer = getattr(jax.sharding, "make_single_device_sharding", None)
    placed = (newer or jax.sharding.SingleDeviceSharding)(devices[device])
    return jax.jit(lambda: empty(shape, dtype), out_shardings=placed)


class Jax(FrameworkOf[jax.Array]):
    name = saved_as = "jax"
    keeps_device_arrays = True
    writable = False

    def device_of(self, array: jax.Array) -> int:
        device = _only_device(array)
        on_host = device.platform == "cpu" or _in_host_memory(array)
        return HOST if on_host else int(device.local_hardware_id)

    def current_device(self) -> int:
        default = jax.config.values["jax_default_device"]
        if getattr(default, "platform", None) != "gpu":
            default = jax.local_devices(backend="gpu")[0]
        return int(default.local_hardware_id)

    def view(self, array: jax.Array, order: Order) -> _core.View:
        dtypes.named(array.dtype.name)
        # The stream waits for this array alone. With none, the host does.
        on_gpu = _only_device(array).platform != "cpu"
        ordered = on_gpu and self.device_of(array) == order.stream.device
        return view_through_dlpack(array, order.stream.handle if ordered else None)

    def writable_view(self, array: jax.Array, order: Order) -> _core.View:
        raise ValueError("The destination is read-only, as every JAX array is. Use to_device.")

    def new_on_device(
        self, like: _core.View, source: jax.Array | None, order: Order
    ) -> tuple[jax.Array, _core.View]:
        # JAX holds most of the GPU, so the memory has to be its own. Nothing has seen this array
        # yet, which is what makes it safe to write.
        array = _allocator(like.shape, _supported(like.dtype), order.stream.device)()
        _only_device(array)
        exported = view_through_dlpack(array, order.stream.handle)
        return array, _core.view_like(exported, array.unsafe_buffer_pointer(), like)

    def with_traits(self, array: jax.Array, traits: Traits) -> object:
        return array if isinstance(array, jax.Array) else self.of_host(array)

    def of_host(self, array: Any) -> object:
        _supported(dtypes.from_numpy(array.dtype))
        return jax.device_put(array, jax.local_devices(backend="cpu")[0])

    def is_out_of_memory(self, failure: Exception) -> bool:
        return "RESOURCE_EXHAUSTED" in str(failure) or super().is_out_of_memory(failure)

    def own_limit(self, device: int) -> tuple[int, str] | None:
        for each in jax.local_devices():
            stats = each.memory_stats() if each.local_hardware_id == device else None
            if stats and stats.get("bytes_limit"):
                room = stats["bytes_limit"] - stats["bytes_in_use"]
                return max(0, room), "XLA_PYTHON_CLIENT_MEM_FRACTION"
        return None


class EmulatedJax(Jax):
    """On the emulated device, a device array is a CPU array over that device's memory."""

    current_device = StreamSource.current_device

    def device_of(self, array: jax.Array) -> int:
        _only_device(array)
        return _core.device_at(array.unsafe_buffer_pointer())

    def new_on_device(
        self, like: _core.View, source: jax.Array | None, order: Order
    ) -> tuple[jax.Array, _core.View]:
        _supported(like.dtype)
        array = Array._empty(like.shape, like.dtype, order.stream.device)
        return jax.dlpack.from_dlpack(array, copy=False), array._view


FRAMEWORK = EmulatedJax() if _core.emulated() else Jax()
