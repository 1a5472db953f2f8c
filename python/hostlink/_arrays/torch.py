"""PyTorch. Tensors are read through their attributes, which is quicker than DLPack."""

import contextlib
import functools
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from .. import _core
from .._base import dtypes
from .._base.messages import TreePath
from .._trees.tree import Parts
from .array import Array
from .framework import Framework, making_room
from .streams import HOST, LEGACY, Order, Stream
from .torch_recycler import HostStorages

if TYPE_CHECKING:
    from .._transfer.tree_move import TreeMove

PLAIN = (torch.Tensor, torch.nn.Parameter)
_STRIDED = torch.strided


@functools.cache
def from_torch(dtype: Any) -> int:
    return dtypes.named(str(dtype).removeprefix("torch."))


def to_torch(dtype: int) -> Any:
    name = dtypes.NAMES[dtype]
    if not hasattr(torch, name):
        raise TypeError(f"PyTorch has no {name}.")
    return getattr(torch, name)


def describe(tensor: Any, order: Order | None = None) -> _core.View:
    """Raises unless the tensor's storage holds all of its elements.

    With an `order`, a conjugated or negated view is first resolved in it.
    """
    dtype = tensor.dtype
    if order and (tensor.is_neg() or (dtype.is_complex and tensor.is_conj())):
        tensor = _resolved(tensor, order)
    element = from_torch(dtype)
    try:
        view = _core.view_of_tensor(tensor, element)
    except (RuntimeError, TypeError) as failure:
        raise _refusal(tensor, None) from failure
    if view is None:
        storage = tensor.untyped_storage()
        raise _refusal(tensor, storage.nbytes() if storage.data_ptr() else 0)
    return view


def _resolved(tensor: Any, order: Order) -> Any:
    describe(tensor)
    stream = order.ready()
    if tensor.is_cpu:  # The host works the values out, so the stream's writes must come first.
        _core.keep_until(None, *stream).wait()
    with FRAMEWORK.allocating_in(stream) if tensor.is_cuda else contextlib.nullcontext():
        return tensor.detach().resolve_conj().resolve_neg()


def _refusal(tensor: Any, stored_bytes: int | None) -> Exception:
    if not tensor.is_nested and type(tensor).__torch_dispatch__ is not PLAIN[0].__torch_dispatch__:
        return TypeError(
            f"A {type(tensor).__name__} has no memory of its own. Give the plain tensor inside it, "
            "such as a DTensor's to_local(), or use its own to()."
        )
    if stored_bytes is None:
        return TypeError("The tensor is sparse, nested or not in memory. Make it dense.")
    return ValueError(
        f"The tensor's storage has {stored_bytes} bytes, too few for its shape "
        f"{tuple(tensor.shape)}. It was resized or freed: give it its memory and values back first."
    )


@functools.cache
def _gpu(device: int) -> Any:
    return torch.device("cuda", device)


def _empty_like(source: Any, device: Any) -> Any:
    """`torch.empty_like` takes seconds to import what it needs for a template, which is dense."""
    if source.is_meta:
        return torch.empty_strided(source.shape, source.stride(), dtype=source.dtype, device=device)
    return torch.empty_like(source, device=device)


def axis_order(tensor: Any) -> list[int]:
    """Its axes in memory, outermost first. `dim_order` takes seconds to import what it needs."""
    dense = _empty_like(tensor, "meta")
    return sorted(range(dense.ndim), key=lambda axis: (-dense.stride(axis), -dense.shape[axis]))


def _laid_over(storage: Any, source: Any) -> Any:
    """A CPU tensor with the strides that `.to()` gives, which keep an order like channels-last."""
    strides = (source if source.is_contiguous() else _empty_like(source, "meta")).stride()
    return torch.empty(0, dtype=source.dtype, device="cpu").set_(storage, 0, source.shape, strides)


# The public calls do more, such as building a Stream object, which shows on a small copy.
_current_device = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
_current_handle = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda device: torch.cuda.current_stream(device).cuda_stream,
)


def _memory_fraction(device: int) -> float:
    getter = getattr(torch.cuda, "get_per_process_memory_fraction", None)
    return float(getter(device)) if getter and torch.cuda.is_initialized() else 1


class _Moved(torch.autograd.Function):  # type: ignore[misc]
    """Joins a finished copy to the graph of its source."""

    @staticmethod
    def forward(context: Any, source: Any, hidden_result: tuple[Any]) -> Any:
        (result,) = hidden_result
        context.device, context.moved = source.device, (result.device, result.dtype)
        return result

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        return gradient.to(context.device), None

    @staticmethod
    def jvp(context: Any, tangent: Any, _: None) -> Any:
        return tangent.to(*context.moved, copy=True)


class Torch(Framework):
    name = saved_as = "torch"
    keeps_device_arrays = has_views = True

    def __init__(self) -> None:
        self._host_storages = HostStorages()

    def device_of(self, array: Any) -> int:
        if array.is_cpu:
            return HOST
        if array.is_cuda:
            return int(array.get_device())
        raise ValueError(f"The tensor is on {array.device}, which is neither the CPU nor CUDA.")

    # These are PyTorch's own functions, since each frame of Python shows on a small copy.
    current_device = staticmethod(_current_device)
    _current_handle: Any = staticmethod(_current_handle)
    _new_like: Any = staticmethod(torch.empty_like)

    def current_stream(self, device: int) -> int:
        return self._current_handle(device) or LEGACY

    def has_streams(self) -> bool:
        return bool(torch.cuda.is_initialized())

    def is_capturing(self) -> bool:
        return self.has_streams() and bool(torch.cuda.is_current_stream_capturing())

    def is_whole(self, array: Any) -> bool:
        return type(array) in PLAIN and array.layout is _STRIDED

    def plain_device_of(self, array: Any) -> int | None:
        whole = type(array) in PLAIN and array.layout is _STRIDED
        plain = whole and not array.requires_grad and forward_ad._current_level < 0
        return self.device_of(array) if plain else None

    def quick_upload(self, array: Any) -> Any:
        if self.plain_device_of(array) != HOST or array.is_neg() or array.is_conj():
            return None
        source, device = describe(array), self.current_device()
        tensor = self._new_like(array, device=_gpu(device))
        _core.copy_to_tensor(tensor, source, device, self._current_handle(device) or LEGACY)
        return tensor

    def parts_of(self, array: Any, move: "TreeMove", path: TreePath) -> Parts:
        from .._transfer.torch_parts import parts_of

        return parts_of(array, move, path)

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Runs an operation of an object's own `to`, other than a move."""
        return function(*args, **kwargs)

    view = staticmethod(describe)  # type: ignore[assignment]

    def writable_view(self, array: Any, order: Order) -> _core.View:
        if array.is_conj() or array.is_neg():
            raise ValueError("The destination is a conjugated or negated view. Resolve it first.")
        return self.view(array, order)

    def note_write(self, array: Any, write: _core.Transfer | None) -> None:
        # So that autograd notices if it had saved the old values.
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)

    def tracks_gradient(self, array: Any) -> bool:
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None:
            return True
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
        if source is None:
            tensor = torch.empty(like.shape, dtype=to_torch(like.dtype), device=device)
        else:
            tensor = _empty_like(source, device)
        return tensor, _core.view_of_new_tensor(tensor, like)

    def new_for_each(
        self, likes: list[_core.View], sources: list[Any], order: Order
    ) -> tuple[list[Any], list[_core.View]]:
        device, empty_like = _gpu(order.stream.device), torch.empty_like
        tensors = [empty_like(each, device=device) for each in sources]
        return tensors, list(map(_core.view_of_new_tensor, tensors, likes))

    def template(self, like: _core.View, source: Any = None) -> Any:
        if source is not None:
            return torch.empty_like(source, dtype=to_torch(like.dtype), device="meta")
        return torch.empty(like.shape, dtype=to_torch(like.dtype), device="meta")

    def traits_of(self, array: Any) -> dict[str, Any]:
        traits: dict[str, Any] = {}
        if type(array) is torch.nn.Parameter:
            traits["parameter"] = True
        if array.requires_grad:
            traits["requires_grad"] = True
        if not array.is_contiguous():
            traits["dim_order"] = axis_order(array)
        return traits

    def template_with(self, like: _core.View, traits: dict[str, Any]) -> Any:
        axes = traits.get("dim_order", list(range(len(like.shape))))
        return torch.empty_permuted(like.shape, axes, dtype=to_torch(like.dtype), device="meta")

    def with_traits(self, array: Any, traits: dict[str, Any]) -> Any:
        tracks = bool(traits.get("requires_grad"))
        if traits.get("parameter"):
            return torch.nn.Parameter(array, tracks)
        return array.detach().requires_grad_(tracks)

    def view_within(self, memory: Any, offset: int, like: _core.View) -> Any:
        size = dtypes.SIZES[like.dtype]
        empty = torch.empty(0, dtype=to_torch(like.dtype), device=memory.device)
        strides = [each // size for each in like.strides]
        return empty.set_(memory.untyped_storage(), offset // size, like.shape, strides)

    def reserve(self, size: int, stream: Stream) -> None:
        torch.empty(size, dtype=torch.uint8, device=_gpu(stream.device))

    def is_out_of_memory(self, failure: Exception) -> bool:
        return isinstance(failure, torch.cuda.OutOfMemoryError) or super().is_out_of_memory(failure)

    def release_cache(self) -> None:
        torch.cuda.empty_cache()

    def synchronize(self, device: int) -> None:
        torch.cuda.synchronize(device)

    def torch_device(self, device: int) -> Any:
        """The `device` of the tensors that are on a GPU."""
        return _gpu(device)

    def free_bytes(self, device: int) -> int:
        """What new tensors can take, within any cap on the process."""
        free, total = torch.cuda.mem_get_info(device)
        room = min(free + torch.cuda.memory_reserved(device), int(_memory_fraction(device) * total))
        return int(room - torch.cuda.memory_allocated(device))

    def own_limit(self, device: int) -> tuple[int, str] | None:
        if (fraction := _memory_fraction(device)) >= 1:
            return None
        setting = f"torch.cuda.set_per_process_memory_fraction({fraction:.3g})"
        return max(0, self.free_bytes(device)), setting

    def before_kernels(self, stream: Stream) -> None:
        """Makes PyTorch's next operations follow the work that is now in its current stream."""

    def can_vacate(self, storage: Any) -> bool:
        """Whether a device storage's memory is PyTorch's to free."""
        return bool(storage.resizable())

    def vacate(self, storage: Any) -> None:
        storage.resize_(0)

    def reoccupy(self, storage: Any, size: int) -> None:
        """Gives a vacated storage memory again, whose values are undefined."""
        if storage.nbytes() != size:
            storage.resize_(size)

    def recycled_host_bytes(self) -> int:
        return self._host_storages.dropped_bytes()

    def trim_host(self) -> None:
        self._host_storages.clear()

    def adopt(self, array: Array) -> Any:
        return torch.from_dlpack(array)

    def record_stream(self, array: Any) -> None:
        array.record_stream(torch.cuda.current_stream(array.device))

    def is_host_result(self, array: Any) -> bool:
        return self.device_of(array) == HOST

    def new_on_host(self, like: _core.View, source: Any) -> tuple[Any, _core.View]:
        if like.nbytes < _core.min_host_bytes:
            tensor = _empty_like(source, "cpu")
        else:
            tensor = _laid_over(making_room(self._host_storages.take, like.nbytes), source)
        return tensor, _core.view_of_new_tensor(tensor, like)


class EmulatedTorch(Torch):
    """On the emulated device, a device tensor is a CPU tensor over that device's memory."""

    current_device = Framework.current_device
    _current_handle = Framework.current_stream
    has_streams = Framework.has_streams
    allocating_in = Framework.allocating_in
    record_stream = Framework.record_stream
    reserve = Framework.reserve
    new_for_each = Framework.new_for_each

    def device_of(self, array: Any) -> int:
        super().device_of(array)
        try:
            return _core.device_at(array.untyped_storage().data_ptr())
        except RuntimeError:  # It has no memory of its own.
            return HOST

    def call(self, function: Any, args: Any, kwargs: Any) -> Any:
        asks_device = function == torch.Tensor.device.__get__ and args[0].is_cpu
        if asks_device and (device := self.device_of(args[0])) != HOST:
            return _gpu(device)
        return super().call(function, args, kwargs)

    def new_on_device(self, like: _core.View, source: Any, order: Order) -> tuple[Any, _core.View]:
        model = self.template(like) if source is None else source
        tensor = self._new_like(model, device=_gpu(order.stream.device))
        return tensor, _core.view_of_new_tensor(tensor, like)

    def _new_like(self, model: Any, device: Any) -> Any:
        memory = Array._empty((model.nbytes,), dtypes.named("uint8"), device.index)
        return _laid_over(torch.from_dlpack(memory).untyped_storage(), model)

    def synchronize(self, device: int) -> None:
        _core.synchronize(device)

    def torch_device(self, device: int) -> Any:
        return torch.device("cpu")

    def free_bytes(self, device: int) -> int:
        return _core.free_bytes(device)

    def before_kernels(self, stream: Stream) -> None:
        _core.keep_until(None, *stream).wait()

    def can_vacate(self, storage: Any) -> bool:
        return True

    def vacate(self, storage: Any) -> None:
        """A storage over foreign memory cannot be resized, so it only loses its values."""
        storage.fill_(0xFF)

    def reoccupy(self, storage: Any, size: int) -> None:
        pass


FRAMEWORK: Torch = EmulatedTorch() if _core.emulated() else Torch()
