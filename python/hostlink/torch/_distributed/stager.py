"""A snapshot of a state dict, for torch.distributed.checkpoint."""

import copy
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from ... import _core
from ..._arrays.framework import Framework
from ..._arrays.operands import Operands
from ..._arrays.streams import HOST, Stream
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._base.arguments import parse_size
from ..._base.messages import TreePath
from ..._trees.tree import Parts, Tree
from .._compat.distributed import UnsynchronizedStager, local_parts, with_local_parts


def _open(value: object, path: TreePath) -> Framework | Parts | None:
    if isinstance(value, Mapping):
        return Parts(list(value), list(value.values()), list)
    if isinstance(value, list | tuple):
        return Parts(range(len(value)), value, list)
    return FRAMEWORK if isinstance(value, torch.Tensor) else None


def _clones_of(tensors: list[torch.Tensor], stream: Stream) -> dict[int, torch.Tensor]:
    """By each tensor's id. The clones follow all earlier work on their GPUs, and precede later."""
    devices = {FRAMEWORK.device_of(each) for each in tensors if not each.is_meta} - {HOST}
    _core.fence_devices(devices)
    if devices:
        GPU.before_kernels(stream)
    clones = {id(each): each.detach().clone() for each in tensors}
    _core.fence_devices(devices)
    return clones


class StagedState:
    """A state dict whose tensors are copies, which have arrived once `finished` returns."""

    def __init__(self, state_dict: dict[str, object], device_budget: int) -> None:
        _core.enter()
        found = Tree(state_dict, _open(state_dict, None), _open).arrays
        tensors = {id(each): (each, local_parts(each)) for each, _, _ in found}
        parts = {id(part): part for _, own in tensors.values() for part in own}
        operands = Operands([each for each in parts.values() if FRAMEWORK.is_whole(each)], None)
        cloned, sent = [], []
        for part in parts.values():
            if not FRAMEWORK.is_whole(part) or part.numel() == 0:
                cloned.append(part)
            elif part.nbytes <= device_budget and FRAMEWORK.device_of(part) != HOST:
                cloned.append(part)
                device_budget -= part.nbytes
            else:
                sent.append(part)
        copies = _clones_of(cloned, operands.order.stream)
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
            key: with_local_parts(tensor, [copies[id(part)] for part in own])
            for key, (tensor, own) in tensors.items()
        }
        self.state_dict = copy.deepcopy(state_dict, staged)

    def holds(self, tensor: torch.Tensor) -> bool:
        return type(tensor) is torch.Tensor and tensor.data_ptr() in self._addresses

    def finished(self) -> dict[str, object]:
        self._cloned.wait()
        self.snapshot.taking.wait()
        return self.state_dict


class CheckpointStager(UnsynchronizedStager):
    """hostlink's snapshot, as the `async_stager` of `dcp.async_save` with any other writer.

    A `CheckpointWriter` needs none. The state may be changed as soon as `async_save` returns.

    Args:
        device_budget: As for `hostlink.save_async`.
    """

    __module__ = "hostlink.torch"

    def __init__(self, *, device_budget: int | str = 0) -> None:
        self._device_budget = parse_size(device_budget, "device_budget")

    def stage(self, state_dict: dict[str, object]) -> Future[dict[str, object]]:
        waiter = ThreadPoolExecutor(1, "hostlink-stage")
        arrived = waiter.submit(StagedState(state_dict, self._device_budget).finished)
        waiter.shutdown(wait=False)
        return arrived
