"""A GPU as PyTorch has it. The emulated device differs only here."""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

from .. import _core
from .._base.error import Error
from ..torch._compat import memory, tensors
from ..torch._compat.memory import PoolId
from .streams import HOST, LEGACY, Stream, StreamSource

_Figure = TypeVar("_Figure", int, float)


@functools.cache
def cuda_device(device: int) -> torch.device:
    return torch.device("cuda", device)


def empty_like(source: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """`torch.empty_like` takes seconds to import what it needs for a template, which is dense."""
    if source.is_meta:
        return torch.empty_strided(source.shape, source.stride(), dtype=source.dtype, device=device)
    return torch.empty_like(source, device=device)


def tensor_over(storage: torch.UntypedStorage, source: torch.Tensor) -> torch.Tensor:
    """A CPU tensor with the strides that `.to()` gives, which keep an order like channels-last."""
    strides = (source if source.is_contiguous() else empty_like(source, "meta")).stride()
    return torch.empty(0, dtype=source.dtype, device="cpu").set_(storage, 0, source.shape, strides)


def _from_allocator(ask: Callable[[int], _Figure], device: int, otherwise: _Figure) -> _Figure:
    """A pluggable allocator, such as RMM's, keeps no figures, and PyTorch raises if asked."""
    try:
        return ask(device)
    except RuntimeError:
        return otherwise


class Block(NamedTuple):
    """What the allocator has given to one storage, which asked for `nbytes` of it."""

    start: int
    end: int
    nbytes: int


class Segment(NamedTuple):
    """What the allocator has taken from the device in one piece, and the blocks in use there."""

    start: int
    end: int
    pool: PoolId
    blocks: list[Block]


class Gpu:
    # These are PyTorch's own functions, since each frame of Python shows on a small copy.
    current_device: Callable[[], int] = staticmethod(tensors.current_device)
    stream_handle: Callable[[int], int] = staticmethod(tensors.current_stream_handle)
    new_like: Callable[..., torch.Tensor] = staticmethod(torch.empty_like)
    """`torch.empty_like` of a tensor that is not on the meta device."""
    new_for_template: Callable[..., torch.Tensor] = staticmethod(empty_like)
    """`empty_like`, for any tensor."""
    has_streams: Callable[[], bool] = staticmethod(torch.cuda.is_initialized)

    @staticmethod
    def device_of(array: torch.Tensor) -> int:
        if array.is_cpu:
            return HOST
        if array.is_cuda:
            return array.get_device()
        raise ValueError(f"The tensor is on {array.device}, which is neither the CPU nor CUDA.")

    def torch_device(self, device: int) -> torch.device:
        """The `device` attribute of the tensors that are on a GPU, or on the HOST."""
        return torch.device("cpu") if device == HOST else cuda_device(device)

    def computing_device(self, tensor: torch.Tensor) -> int | None:
        """The GPU whose kernels work on the tensor, if any."""
        return tensor.get_device() if tensor.is_cuda else None

    def shown_device(self, tensor: torch.Tensor) -> torch.device:
        """The device that code which asks where a tensor is must be told."""
        return tensor.device

    def is_visibly_on(self, tensor: torch.Tensor, device: int) -> bool:
        """Whether a compiler that traces the tensor can tell that it is on that device."""
        return (tensor.device.index if tensor.is_cuda else HOST) == device

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype, device: int) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=cuda_device(device))

    def selecting(self, stream: Stream) -> contextlib.AbstractContextManager[object]:
        """Makes a stream current."""
        if stream.handle == LEGACY:
            return torch.cuda.stream(torch.cuda.default_stream(stream.device))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream.handle, stream.device))

    def record_stream(self, tensor: torch.Tensor) -> None:
        tensor.record_stream(torch.cuda.current_stream(tensor.device))

    def is_capturing(self) -> bool:
        return self.has_streams() and torch.cuda.is_current_stream_capturing()

    def before_kernels(self, stream: Stream) -> None:
        """Makes PyTorch's next operations follow the work that is now in its current stream."""

    def synchronize(self, device: int) -> None:
        _core.synchronize(device)  # PyTorch's own would break another thread's graph capture.

    def memory_fraction(self, device: int) -> float:
        getter = getattr(torch.cuda, "get_per_process_memory_fraction", None)
        return _from_allocator(getter, device, 1.0) if getter and self.has_streams() else 1

    def free_bytes(self, device: int) -> int:
        """What new tensors can take, within any cap on the process."""
        _, total = torch.cuda.mem_get_info(device)
        cap = int(self.memory_fraction(device) * total)
        reserved = _from_allocator(torch.cuda.memory_reserved, device, 0)
        allocated = _from_allocator(torch.cuda.memory_allocated, device, 0)
        return min(_core.free_bytes(device) + reserved, cap) - allocated

    def reserve(self, size: int, device: int) -> None:
        self.empty((size,), torch.uint8, device)

    def reallocate(
        self, storage: torch.UntypedStorage, size: int, pool: PoolId | None = None
    ) -> None:
        """Gives a storage that was resized to nothing memory again, whose values are undefined."""
        with contextlib.ExitStack() as routing:
            if pool is not None:
                with contextlib.suppress(RuntimeError):  # The pool has been dropped since.
                    memory.begin_allocating_in(storage.device.index, pool, every_thread=False)
                    routing.callback(memory.end_allocating_in, storage.device.index, pool)
            storage.resize_(size)

    def segments(self, device: int) -> list[Segment]:
        try:
            found = memory.allocator_segments()
        except RuntimeError:  # A pluggable allocator keeps no list.
            return []
        return [
            Segment(
                each["address"],
                each["address"] + each["total_size"],
                each["segment_pool_id"],
                [
                    Block(at["address"], at["address"] + at["size"], at["requested_size"])
                    for at in each["blocks"]
                    if at["state"] == "active_allocated"
                ],
            )
            for each in found
            if each["device"] == device
        ]

    def require_stable_memory(self, device: int) -> None:
        _core.require_stable_memory(device)
        if not memory.has_pools():
            raise Error(
                "Stable memory needs the pools of PyTorch's own allocator, from PyTorch 2.8 on. "
                "Ordinary memory can still be parked, and changes its address.",
                "unsupported",
            )

    def new_stable_pool(self, device: int) -> PoolId:
        return memory.new_pool(device, *_core.stable_allocator)

    def route_to(self, pool: PoolId, device: int, begins: bool) -> None:
        """Begins or ends allocating in a stable pool, on every thread."""
        if begins:
            memory.begin_allocating_in(device, pool, every_thread=True)
        else:
            memory.end_allocating_in(device, pool)

    def release_pool(self, pool: PoolId, device: int) -> None:
        memory.release_pool(device, pool)

    def map_stable(self, start: int, end: int) -> None:
        try:
            _core.map_stable(start, end)
        except Error as failure:
            if failure.code != "out_of_device_memory":
                raise
            raise torch.cuda.OutOfMemoryError(str(failure)) from None

    def load_location(self, map_location: object, upload: Callable[..., object]) -> object:
        """The `map_location` with which `torch.load` puts storages where the caller's says.

        `upload` does that for any `map_location` that names places, through hostlink.
        """
        return map_location

    def adopt_model(
        self, model: torch.nn.Module, upload: Callable[[torch.nn.Module], object]
    ) -> None:
        """Hears of a model that a library has made on `torch_device`."""


_emulated_pools = itertools.count(2)


class EmulatedGpu(Gpu):
    """A device tensor is a CPU tensor whose storage has an allocator of the emulated device's."""

    current_device = staticmethod(StreamSource().current_device)
    stream_handle = staticmethod(StreamSource().current_stream)
    has_streams = staticmethod(StreamSource().has_streams)

    @staticmethod
    def _new_storage(size: int, device: int) -> torch.UntypedStorage:
        storage = torch.UntypedStorage(0, allocator=_core.emulated_allocator(device))
        vars(storage)["emulated_device"] = device  # A storage with no memory still has a device.
        EmulatedGpu().reallocate(storage, size)
        return storage

    @staticmethod
    def _new_like(source: torch.Tensor, device: torch.device) -> torch.Tensor:
        return tensor_over(EmulatedGpu._new_storage(source.nbytes, device.index), source)

    new_like = new_for_template = _new_like

    @staticmethod
    def device_of(array: torch.Tensor) -> int:
        Gpu.device_of(array)
        with tensors.without_torch_function():
            try:
                storage = torch.Tensor.untyped_storage(array)
                if (record := vars(storage).get(RECORD)) is not None:
                    return int(record.device)
                if address := storage.data_ptr():
                    return _core.device_at(address)
            except RuntimeError:  # It has no memory of its own.
                return HOST
            return int(vars(storage).get("emulated_device", HOST)) if array.numel() else HOST

    def torch_device(self, device: int) -> torch.device:
        return torch.device("cpu")

    def computing_device(self, tensor: torch.Tensor) -> int | None:
        """PyTorch's results are in host memory here, whichever device their inputs were on."""
        if not tensor.is_cpu:
            return None
        return device if (device := self.device_of(tensor)) != HOST else self.current_device()

    def shown_device(self, tensor: torch.Tensor) -> torch.device:
        device = self.device_of(tensor) if tensor.is_cpu else HOST
        return tensor.device if device == HOST else cuda_device(device)

    def is_visibly_on(self, tensor: torch.Tensor, device: int) -> bool:
        return False

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype, device: int) -> torch.Tensor:
        return self._new_like(torch.empty(shape, dtype=dtype, device="meta"), cuda_device(device))

    def selecting(self, stream: Stream) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def record_stream(self, tensor: torch.Tensor) -> None:
        pass

    def before_kernels(self, stream: Stream) -> None:
        _core.keep_until(None, *stream).wait()

    def free_bytes(self, device: int) -> int:
        return _core.free_bytes(device)

    def reserve(self, size: int, device: int) -> None:
        pass

    def segments(self, device: int) -> list[Segment]:
        """Each stable storage has one of its own, and other memory is in none."""
        return [
            Segment(start, end, (0, 1), [Block(start, end, end - start)])
            for start, end, _ in _core.stable_ranges(device)
        ]

    def require_stable_memory(self, device: int) -> None:
        _core.require_stable_memory(device)

    def new_stable_pool(self, device: int) -> PoolId:
        return 0, next(_emulated_pools)

    def route_to(self, pool: PoolId, device: int, begins: bool) -> None:
        _core.make_emulated_stable(device, begins)

    def release_pool(self, pool: PoolId, device: int) -> None:
        pass

    def reallocate(
        self, storage: torch.UntypedStorage, size: int, pool: PoolId | None = None
    ) -> None:
        try:
            storage.resize_(size)
        except RuntimeError as failure:  # The allocator's error, which has passed through PyTorch.
            raise torch.cuda.OutOfMemoryError(str(failure)) from None

    def load_location(self, map_location: object, upload: Callable[..., object]) -> object:
        return map_location if callable(map_location) or str(map_location) == "meta" else upload

    def adopt_model(
        self, model: torch.nn.Module, upload: Callable[[torch.nn.Module], object]
    ) -> None:
        upload(model)  # The library took the device for the CPU, and made its own tensors there.


RECORD = "hostlink_record"
"""The attribute under which a storage has the record of its values in the store."""

GPU: Gpu = EmulatedGpu() if _core.emulated() else Gpu()
