"""PyTorch. Tensors are read through their attributes, which is quicker than DLPack."""

import contextlib
import functools
from typing import Any

import torch

from .. import _core, _dtypes
from .._array import Array
from .._streams import HOST, LEGACY, Order, Stream
from .base import Framework


@functools.cache
def _from_torch(dtype: Any) -> int:
    return _dtypes.named(str(dtype).removeprefix("torch."))


def _to_torch(dtype: int) -> Any:
    name = _dtypes.NAMES[dtype]
    if not hasattr(torch, name):
        raise TypeError(f"PyTorch has no {name}.")
    return getattr(torch, name)


def _describe(tensor: Any, dtype: int) -> _core.View:
    steps = () if tensor.is_contiguous() else tensor.stride()
    # The storage owns the bytes: `tensor.data = other` frees them while the tensor lives on.
    owner = tensor.untyped_storage()
    return _core.view_of_elements(owner, tensor.data_ptr(), dtype, tensor.shape, steps)


def _describe_new(tensor: Any, like: _core.View) -> _core.View:
    if tensor.is_contiguous():
        return _core.view_like(tensor, tensor.data_ptr(), like)
    return _describe(tensor, like.dtype)


@functools.cache
def _gpu(device: int) -> Any:
    return torch.device("cuda", device)


def _strides_like(source: Any) -> Any:
    """The strides that `.cuda()` and `.cpu()` give, which keep an order such as channels-last."""
    return torch.empty_like(source, device="meta").stride()


# The public calls do more, such as building a Stream object, which shows on a small copy.
_current_device = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
_current_handle = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda device: torch.cuda.current_stream(device).cuda_stream,
)


class _Moved(torch.autograd.Function):  # type: ignore[misc]
    """Joins a finished copy to the graph of its source."""

    @staticmethod
    def forward(context: Any, source: Any, hidden_result: tuple[Any]) -> Any:
        context.device = source.device
        return hidden_result[0]

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        return gradient.to(context.device), None


class Torch(Framework):
    name = "torch"
    keeps_device_arrays = True

    def device_of(self, array: Any) -> int:
        if array.is_cpu:
            return HOST
        if array.is_cuda:
            return int(array.get_device())
        raise ValueError(f"The tensor is on {array.device}, which is neither the CPU nor CUDA.")

    def current_device(self) -> int:
        device: int = _current_device()
        return device

    def current_stream(self, device: int) -> int:
        return _current_handle(device) or LEGACY

    def has_streams(self) -> bool:
        return bool(torch.cuda.is_initialized())

    def is_capturing(self) -> bool:
        return self.has_streams() and bool(torch.cuda.is_current_stream_capturing())

    def view(self, array: Any, order: Order) -> _core.View:
        if array.is_conj() or array.is_neg():  # Its memory does not hold its values.
            stream = order.ready()
            if array.is_cpu:  # The host works them out, so the stream's writes must come first.
                _core.keep_until(None, *stream).wait()
            with self.allocating_in(stream) if array.is_cuda else contextlib.nullcontext():
                array = array.detach().resolve_conj().resolve_neg()
        dtype = _from_torch(array.dtype)
        try:
            return _describe(array, dtype)
        except (RuntimeError, TypeError) as failure:
            raise TypeError(
                "The tensor is sparse, nested or not in memory. Make it dense."
            ) from failure

    def writable_view(self, array: Any, order: Order) -> _core.View:
        if array.is_conj() or array.is_neg():
            raise ValueError("The destination is a conjugated or negated view. Resolve it first.")
        return self.view(array, order)

    def note_write(self, array: Any, write: _core.Transfer | None) -> None:
        # So that autograd notices if it had saved the old values.
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)

    def tracks_gradient(self, array: Any) -> bool:
        return bool(array.requires_grad and torch.is_grad_enabled())

    def with_gradient(self, result: Any, source: Any) -> Any:
        return _Moved.apply(source, (result,))

    def allocating_in(self, stream: Stream) -> contextlib.AbstractContextManager[Any]:
        if stream.handle == LEGACY:
            wrapped = torch.cuda.default_stream(stream.device)
        else:
            wrapped = torch.cuda.ExternalStream(stream.handle, stream.device)
        context: contextlib.AbstractContextManager[Any] = torch.cuda.stream(wrapped)
        return context

    def new_on_device(self, like: _core.View, source: Any, order: Order) -> tuple[Any, _core.View]:
        device = _gpu(order.stream.device)
        if isinstance(source, torch.Tensor):
            tensor = torch.empty_like(source, device=device)
        else:
            tensor = torch.empty(like.shape, dtype=_to_torch(like.dtype), device=device)
        return tensor, _describe_new(tensor, like)

    def template(self, like: _core.View, source: Any = None) -> Any:
        if isinstance(source, torch.Tensor):
            return torch.empty_like(source, dtype=_to_torch(like.dtype), device="meta")
        return torch.empty(like.shape, dtype=_to_torch(like.dtype), device="meta")

    def reserve(self, size: int, stream: Stream) -> None:
        torch.empty(size, dtype=torch.uint8, device=_gpu(stream.device))

    def is_out_of_memory(self, failure: Exception) -> bool:
        return isinstance(failure, torch.cuda.OutOfMemoryError) or super().is_out_of_memory(failure)

    def release_cache(self) -> None:
        torch.cuda.empty_cache()

    def adopt(self, array: Array) -> Any:
        return torch.from_dlpack(array)

    def record_stream(self, array: Any) -> None:
        array.record_stream(torch.cuda.current_stream(array.device))

    def is_host_result(self, array: Any) -> bool:
        return self.device_of(array) == HOST

    def new_on_host(self, like: _core.View, source: Any) -> tuple[Any, _core.View]:
        if like.nbytes < _core.min_host_bytes:
            tensor = torch.empty_like(source, device="cpu")
        else:
            storage = torch.from_numpy(_core.host_bytes(like.nbytes)).untyped_storage()
            tensor = torch.empty(0, dtype=source.dtype, device="cpu")
            tensor.set_(storage, 0, like.shape, _strides_like(source))
        return tensor, _describe_new(tensor, like)


class EmulatedTorch(Torch):
    """On the emulated device, a device tensor is a CPU tensor over that device's memory."""

    current_device = Framework.current_device
    current_stream = Framework.current_stream
    has_streams = Framework.has_streams
    allocating_in = Framework.allocating_in
    record_stream = Framework.record_stream
    reserve = Framework.reserve

    def device_of(self, array: Any) -> int:
        super().device_of(array)
        dense = array.layout is torch.strided and not array.is_nested
        return _core.device_at(array.data_ptr()) if dense else HOST

    def new_on_device(self, like: _core.View, source: Any, order: Order) -> tuple[Any, _core.View]:
        _to_torch(like.dtype)
        array = Array._empty(like.shape, like.dtype, order.stream.device)
        return torch.from_dlpack(array), array._view


FRAMEWORK = EmulatedTorch() if _core.emulated() else Torch()
