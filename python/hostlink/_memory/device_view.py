from typing import Any

from .. import _core
from .._arrays import registry
from .._arrays.array import Array
from .._arrays.builtin import OWN
from .._arrays.order import UNORDERED
from .._arrays.streams import parse_device


class DeviceView:
    """Host memory as a device array, until it is closed or dropped. A context manager.

    Attributes:
        atomics: Whether a kernel's system-wide read-modify-write is atomic against the host's.
    """

    __module__ = "hostlink"
    __slots__ = ("_array", "atomics")

    def __init__(self, array: object, atomics: bool) -> None:
        self._array = array
        self.atomics = atomics

    @property
    def array(self) -> Any:
        """The device array. It, and any made from it, keep the memory alive and usable."""
        if self._array is None:
            raise ValueError("The view has been closed.")
        return self._array

    @array.setter
    def array(self, value: object) -> None:
        # `view.array *= 2` works in place, and then assigns.
        if value is not self.array:
            raise AttributeError("A view's array cannot be replaced. Write to view.array[...].")

    def close(self) -> None:
        """Lets go of the array. Dropping the last such array waits for the device's work."""
        self._array = None
        _core.drop_released()

    def __enter__(self) -> "DeviceView":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def device_view(
    array: object, *, device: object = None, framework: str | None = None
) -> DeviceView:
    """Lets kernels use a contiguous host array in place: heap, managed or a mapped file.

    Where the device uses all of the process's memory nothing is changed, and elsewhere the array is
    pinned and mapped. A kernel must not write an array that is read-only.

    Args:
        device: As for `to_device`.
        framework: "torch" or "cupy". None keeps a tensor one, and else gives a `hostlink.Array`.

    Raises:
        ValueError: The array is not contiguous host memory, or the driver cannot pin it.
        hostlink.Error: The device lacks a trait, or the pinned limit would be passed.
    """
    _core.enter()
    own = registry.of(array)
    target = (own if own.name else OWN) if framework is None else registry.named(framework)
    if target.name == "jax":
        raise ValueError('JAX\'s arrays never change. Give framework="cupy" or framework="torch".')
    if own.tracks_gradient(array):
        raise ValueError(
            "The tensor requires grad, which a view cannot carry. Give tensor.detach()."
        )
    user = parse_device(device)
    if user is None:
        user = target.current_device()
    view = own.view(array, UNORDERED)
    memory, atomics = _core.view_host(view, user)
    own.keep_in_place(array)
    return DeviceView(
        target.adopt(Array._over(memory, view.shape, view.dtype, view.read_only)), atomics
    )
