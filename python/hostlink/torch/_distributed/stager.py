"""A snapshot of a state dict, for torch.distributed.checkpoint."""

import copy
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.tensor import DTensor

from ... import _core
from ..._arrays.operands import Operands
from ..._arrays.streams import HOST
from ..._arrays.torch import FRAMEWORK
from ..._files.saving import parse_size


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(each)


def _local_parts(tensor: Any) -> list[Any]:
    if isinstance(tensor, ShardedTensor):
        return [shard.tensor for shard in tensor.local_shards()]
    return [tensor._local_tensor if isinstance(tensor, DTensor) else tensor]


def _around(tensor: Any, parts: list[Any]) -> Any:
    """A tensor that is sharded in the same way, over other local parts."""
    if isinstance(tensor, DTensor):
        return DTensor(parts[0], tensor._spec, requires_grad=False)
    if not isinstance(tensor, ShardedTensor):
        return parts[0]
    whole = tensor.metadata()
    dtype = whole.tensor_properties.dtype
    other = torch.Tensor._make_wrapper_subclass(ShardedTensor, whole.size, dtype=dtype)
    shards = [copy.copy(shard) for shard in tensor.local_shards()]
    for shard, part in zip(shards, parts, strict=True):
        shard.tensor = part
    vars(other).update(vars(tensor), _local_shards=shards)
    return other


class StagedState:
    """A state dict whose tensors are copies, which have arrived once `finished` returns."""

    def __init__(self, state_dict: dict[str, Any], device_budget: int) -> None:
        _core.enter()
        tensors = {id(each): (each, _local_parts(each)) for each in _tensors_in(state_dict)}
        parts = {id(part): part for _, own in tensors.values() for part in own}
        operands = Operands([each for each in parts.values() if FRAMEWORK.is_whole(each)], None)
        copies, sent = {}, []
        for key, part in parts.items():
            if not FRAMEWORK.is_whole(part) or part.numel() == 0:
                copies[key] = part.detach().clone()
            elif part.nbytes <= device_budget and FRAMEWORK.device_of(part) != HOST:
                FRAMEWORK.before_kernels(operands.order.stream)
                copies[key], device_budget = part.detach().clone(), device_budget - part.nbytes
            else:
                sent.append(part)
        views = [FRAMEWORK.view(part, operands.order) for part in sent]
        stream = operands.order.ready()
        self.snapshot, memory, places = _core.take_snapshot(views, *stream)
        self._cloned = _core.keep_until(None, *stream)
        operands.order.release(self._cloned)
        self._addresses = range(memory.ctypes.data, memory.ctypes.data + memory.nbytes)
        for part, place in zip(sent, places, strict=True):
            # A storage each, since torch.save writes the whole of one.
            elements = torch.from_numpy(memory[place : place + part.nbytes])
            copies[id(part)] = elements.view(part.dtype).view(part.shape)
        staged = {
            key: _around(tensor, [copies[id(part)] for part in own])
            for key, (tensor, own) in tensors.items()
        }
        self.state_dict = copy.deepcopy(state_dict, staged)

    def holds(self, tensor: Any) -> bool:
        return tensor.data_ptr() in self._addresses

    def finished(self) -> dict[str, Any]:
        self._cloned.wait()
        self.snapshot.taking.wait()
        return self.state_dict


class CheckpointStager(AsyncStager):  # type: ignore[misc]
    """hostlink's snapshot, as the `async_stager` of `dcp.async_save` with any other writer.

    A `CheckpointWriter` needs none. The state may be changed as soon as `async_save` returns.

    Args:
        device_budget: As for `hostlink.save_async`.
    """

    __module__ = "hostlink.torch"
    _synchronize_after_execute = False

    def __init__(self, *, device_budget: int | str = 0) -> None:
        self._device_budget = parse_size(device_budget, "device_budget")

    def stage(self, state_dict: dict[str, Any]) -> Future[dict[str, Any]]:
        waiter = ThreadPoolExecutor(1, "hostlink-stage")
        arrived = waiter.submit(StagedState(state_dict, self._device_budget).finished)
        waiter.shutdown(wait=False)
        return arrived
