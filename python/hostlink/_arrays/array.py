import itertools
import math
from typing import Any, NoReturn

from .. import _core
from .._base import dtypes
from .shaped import Shaped
from .streams import LEGACY

_DLPACK_CPU = 1
_DLPACK_CUDA = 2
_NO_ORDERING = -1


class Array(Shaped):
    """A row-major array in device memory, as `to_device` makes from NumPy input.

    It has no arithmetic. Give it to a framework without a copy, through `torch.from_dlpack`,
    `cupy.asarray` or `jax.dlpack.from_dlpack`, or read it with `to_host`.
    """

    __module__ = "hostlink"
    __slots__ = ("__weakref__", "_memory", "_writes")

    _memory: _core.DeviceMemory
    _writes: list[_core.Transfer]

    def __init__(self) -> None:
        raise TypeError("A hostlink.Array is made by hostlink.to_device.")

    @classmethod
    def _empty(cls, shape: tuple[int, ...], dtype: int, device: int) -> "Array":
        memory = _core.allocate_device(device, math.prod(shape) * dtypes.SIZES[dtype])
        return cls._over(memory, shape, dtype)

    @classmethod
    def _over(
        cls, memory: _core.DeviceMemory, shape: tuple[int, ...], dtype: int, read_only: bool = False
    ) -> "Array":
        array = object.__new__(cls)
        array._memory = memory
        array._view = _core.view_of_address(
            memory, memory.address, dtype, shape, (), False, read_only
        )
        array._writes = []
        return array

    def _note_write(self, write: _core.Transfer) -> None:
        """Remembers an asynchronous copy into the array, so that exports can follow it."""
        self._forget_ended_writes()
        self._writes.append(write)

    def _forget_ended_writes(self) -> None:
        if self._writes:
            self._writes = list(itertools.dropwhile(_core.Transfer.ended, self._writes))

    def _follow_writes(self, stream: int | None) -> None:
        """Makes a stream, or with None the host, wait for the copies into the array."""
        self._forget_ended_writes()
        for write in self._writes:
            if stream is None:
                write.wait()
            else:
                write.wait_on(self.device, stream)

    @property
    def device(self) -> int:
        """The number of the device that holds it."""
        return self._memory.device

    def __repr__(self) -> str:
        return f"hostlink.Array(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("The array is in device memory. Use hostlink.to_host to read it.")

    def __reduce__(self) -> NoReturn:
        raise TypeError("A hostlink.Array cannot be pickled. Use hostlink.to_host first.")

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CPU, 0) if _core.emulated() else (_DLPACK_CUDA, self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("A hostlink.Array is exported in place only. Use hostlink.to_host.")
        if stream != _NO_ORDERING:
            self._follow_writes(None if _core.emulated() else stream or LEGACY)
        versioned = max_version is not None and max_version[0] >= 1
        return _core.export_capsule(self._memory, self._view, versioned)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        dtype = self.dtype
        if _core.emulated() or isinstance(dtype, str) or dtype.isbuiltin != 1:
            raise AttributeError("This array has no CUDA array interface. Use DLPack.")
        self._follow_writes(None)  # Not every consumer honours the interface's stream.
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": dtype.str,
            "data": (self._memory.address, self._view.read_only),
            "strides": None,
            "stream": None,
        }
