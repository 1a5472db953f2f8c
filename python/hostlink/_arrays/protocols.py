"""Arrays of any other library, through DLPack or the CUDA array interface."""

from typing import Any, Protocol

import numpy as np

from .. import _core
from .._base import dtypes
from .framework import FrameworkOf
from .streams import HOST, Order

_HOST_DEVICE_TYPES = (1, 3)  # CPU, and pinned memory
_CUDA_DEVICE_TYPES = (2, 13)  # Device memory, and managed memory
_NO_ORDERING = -1


class DlpackArray(Protocol):
    def __dlpack__(self, *args: Any, **options: Any) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...


class CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


def view_through_dlpack(array: Any, stream: int | None) -> _core.View:
    ordering = {} if stream is None else {"stream": stream}
    try:
        try:
            capsule = array.__dlpack__(max_version=(1, 1), **ordering)
        except TypeError:  # A producer from before DLPack 1.0
            capsule = array.__dlpack__(**ordering)
    except BufferError as refusal:
        raise TypeError(f"This {type(array).__name__} cannot be exported: {refusal}") from refusal
    return _core.view_of_capsule(capsule)


class Dlpack(FrameworkOf[DlpackArray]):
    def recognises(self, leaf: object) -> bool:
        return hasattr(leaf, "__dlpack__")

    def device_of(self, array: DlpackArray) -> int:
        device_type, device = array.__dlpack_device__()
        if device_type in _HOST_DEVICE_TYPES:
            return HOST
        if device_type in _CUDA_DEVICE_TYPES:
            return int(device)
        raise ValueError(
            f"The array is on a device of DLPack type {int(device_type)}, which is neither the "
            "host nor a CUDA device."
        )

    def view(self, array: DlpackArray, order: Order) -> _core.View:
        device = self.device_of(array)
        if device == HOST:
            return view_through_dlpack(array, None)
        if not order.follows:
            return view_through_dlpack(array, _NO_ORDERING)
        view = view_through_dlpack(array, self.current_stream(device))
        _core.wait_stream(*order.stream, device, self.current_stream(device))
        return view


class CudaArrayInterface(FrameworkOf[CudaArray]):
    def recognises(self, leaf: object) -> bool:
        return hasattr(leaf, "__cuda_array_interface__")

    def device_of(self, array: CudaArray) -> int:
        return _core.device_at(array.__cuda_array_interface__["data"][0])

    def view(self, array: CudaArray, order: Order) -> _core.View:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError("A masked array would lose its mask. Copy its data and mask apart.")
        dtype = np.dtype(interface["typestr"])
        address, read_only = interface["data"]
        if interface.get("stream") is not None and order.follows:
            device = self.device_of(array)
            _core.wait_stream(
                *order.stream,
                order.stream.device if device == HOST else device,
                interface["stream"],
            )
        return _core.view_of_address(
            array,
            address,
            dtypes.from_numpy(dtype),
            interface["shape"],
            interface.get("strides") or (),
            not dtype.isnative,
            bool(read_only),
        )


DLPACK = Dlpack()
CUDA_ARRAY_INTERFACE = CudaArrayInterface()
