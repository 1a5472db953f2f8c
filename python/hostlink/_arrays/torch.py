"""PyTorch. Tensors are read through their attributes, which is quicker than DLPack."""

import contextlib
from typing import Any, cast

import torch
from torch.autograd import forward_ad

from .. import _core
from .._base import dtypes
from ..torch._compat import tensors
from . import torch_graphs  # noqa: F401  A graph must be watched from its capture on.
from .array import Array
from .framework import FrameworkOf, Traits, host_caches, making_room
from .stored import Record
from .streams import HOST, LEGACY, Order, Stream
from .torch_gpu import GPU, cuda_device, empty_like, tensor_over
from .torch_recycler import HostStorages
from .torch_tensors import PLAIN, axis_order, describe, keep_in_place, stored_record, to_torch

_STRIDED = torch.strided


class _Moved(torch.autograd.Function):
    """Joins a finished copy to the graph of its source."""

    @staticmethod
    def forward(
        context: Any, source: torch.Tensor, hidden_result: tuple[torch.Tensor]
    ) -> torch.Tensor:
        (result,) = hidden_result
        context.device, context.moved = source.device, (result.device, result.dtype)
        return result

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradients[0].to(context.device), None

    @staticmethod
    def jvp(context: Any, *tangents: torch.Tensor) -> torch.Tensor:
        device, dtype = context.moved
        return tangents[0].to(device, dtype, copy=True)


class Torch(FrameworkOf[torch.Tensor]):
    name = saved_as = "torch"
    keeps_device_arrays = has_views = True

    # Each frame of Python shows on a small copy.
    device_of = staticmethod(GPU.device_of)
    current_device = staticmethod(GPU.current_device)
    has_streams = staticmethod(GPU.has_streams)
    view = staticmethod(describe)  # type: ignore[assignment]

    def __init__(self) -> None:
        self._host_storages = HostStorages()
        host_caches.append(self)

    def current_stream(self, device: int) -> int:
        return GPU.stream_handle(device) or LEGACY

    def is_capturing(self) -> bool:
        return GPU.is_capturing()

    def allocating_in(self, stream: Stream) -> contextlib.AbstractContextManager[object]:
        return GPU.selecting(stream)

    def is_whole(self, array: torch.Tensor) -> bool:
        if type(array) in PLAIN:
            return array.layout is _STRIDED
        return stored_record(array) is not None

    def plain_device_of(self, array: torch.Tensor) -> int | None:
        whole = type(array) in PLAIN and array.layout is _STRIDED
        plain = whole and not array.requires_grad and not tensors.in_forward_ad()
        return self.device_of(array) if plain else None

    def is_host_result(self, array: torch.Tensor) -> bool:
        return self.device_of(array) == HOST

    def writable_view(self, array: torch.Tensor, order: Order) -> _core.View:
        if array.is_conj() or array.is_neg():
            raise ValueError("The destination is a conjugated or negated view. Resolve it first.")
        return describe(array)

    def record_of(self, array: torch.Tensor) -> Record | None:
        return stored_record(array)

    def note_write(self, array: torch.Tensor, write: _core.Transfer | None) -> None:
        # So that autograd notices if it had saved the old values.
        if not array.is_inference():
            torch.autograd.graph.increment_version(array)

    def tracks_gradient(self, array: torch.Tensor) -> bool:
        if tensors.in_forward_ad() and forward_ad.unpack_dual(array).tangent is not None:
            return True
        return array.requires_grad and torch.is_grad_enabled()

    def with_gradient(self, result: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        return cast(torch.Tensor, _Moved.apply(source, (result,)))  # type: ignore[no-untyped-call]

    def template(self, like: _core.View, source: torch.Tensor | None = None) -> torch.Tensor:
        if source is not None:
            return torch.empty_like(source, dtype=to_torch(like.dtype), device="meta")
        return torch.empty(like.shape, dtype=to_torch(like.dtype), device="meta")

    def new_on_host(
        self, like: _core.View, source: torch.Tensor | None
    ) -> tuple[torch.Tensor, _core.View]:
        source = self.template(like) if source is None else source
        if like.nbytes < _core.min_host_bytes:
            tensor = empty_like(source, "cpu")
        else:
            tensor = tensor_over(making_room(self._host_storages.take, like.nbytes), source)
        return tensor, _core.view_of_new_tensor(tensor, like)

    def new_on_device(
        self, like: _core.View, source: torch.Tensor | None, order: Order
    ) -> tuple[torch.Tensor, _core.View]:
        device = order.stream.device
        if source is None:
            tensor = GPU.empty(like.shape, to_torch(like.dtype), device)
        else:
            tensor = GPU.new_for_template(source, cuda_device(device))
        return tensor, _core.view_of_new_tensor(tensor, like)

    def new_for_each(
        self, likes: list[_core.View], sources: list[torch.Tensor], order: Order
    ) -> tuple[list[object], list[_core.View]]:
        device, new_like = cuda_device(order.stream.device), GPU.new_like
        made: list[object] = [new_like(each, device=device) for each in sources]
        return made, list(map(_core.view_of_new_tensor, made, likes))

    def quick_upload(self, array: torch.Tensor) -> torch.Tensor | None:
        if self.plain_device_of(array) != HOST or array.is_neg() or array.is_conj():
            return None
        source, device = describe(array), self.current_device()
        tensor = GPU.new_like(array, device=cuda_device(device))
        _core.copy_to_tensor(tensor, source, device, GPU.stream_handle(device) or LEGACY)
        return tensor

    def adopt(self, array: Array) -> torch.Tensor:
        return torch.utils.dlpack.from_dlpack(array)

    def keep_in_place(self, array: torch.Tensor) -> None:
        if array.is_cpu:
            keep_in_place(array.untyped_storage())

    def record_stream(self, array: torch.Tensor) -> None:
        GPU.record_stream(array)

    def reserve(self, size: int, stream: Stream) -> None:
        GPU.reserve(size, stream.device)

    def is_out_of_memory(self, failure: Exception) -> bool:
        return isinstance(failure, torch.cuda.OutOfMemoryError) or super().is_out_of_memory(failure)

    def release_cache(self) -> None:
        torch.cuda.empty_cache()

    def own_limit(self, device: int) -> tuple[int, str] | None:
        if (fraction := GPU.memory_fraction(device)) >= 1:
            return None
        setting = f"torch.cuda.set_per_process_memory_fraction({fraction:.3g})"
        return max(0, GPU.free_bytes(device)), setting

    def recycled_host_bytes(self) -> int:
        return self._host_storages.dropped_bytes()

    def trim_host(self) -> None:
        self._host_storages.clear()

    def comes_back_as(self, array: torch.Tensor) -> bool:
        return self.is_whole(array)

    def traits_of(self, array: torch.Tensor) -> Traits:
        traits: Traits = {}
        if isinstance(array, torch.nn.Parameter):
            traits["parameter"] = True
        if array.requires_grad:
            traits["requires_grad"] = True
        if not array.is_contiguous():
            traits["dim_order"] = axis_order(array)
        return traits

    def template_with(self, like: _core.View, traits: Traits) -> torch.Tensor:
        axes = traits.get("dim_order", list(range(len(like.shape))))
        return torch.empty_permuted(like.shape, axes, dtype=to_torch(like.dtype), device="meta")

    def with_traits(self, array: torch.Tensor, traits: Traits) -> torch.Tensor:
        tracks = bool(traits.get("requires_grad"))
        if traits.get("parameter"):
            return torch.nn.Parameter(array, tracks)
        return array.detach().requires_grad_(tracks)

    def view_within(self, memory: torch.Tensor, offset: int, like: _core.View) -> torch.Tensor:
        size = dtypes.SIZES[like.dtype]
        empty = torch.empty(0, dtype=to_torch(like.dtype), device=memory.device)
        strides = [each // size for each in like.strides]
        return empty.set_(memory.untyped_storage(), offset // size, like.shape, strides)


FRAMEWORK = Torch()
