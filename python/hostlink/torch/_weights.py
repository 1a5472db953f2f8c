"""The values of streamed weights, and how they reach the device for one operation."""

import itertools
import weakref
from typing import Any

import torch

from .. import _core
from .._arrays.order import usual_order
from .._arrays.torch import FRAMEWORK, describe
from .._base import dtypes

Source = tuple[_core.Stash, int] | _core.View
"""A flat array of a stash, or the entry of a file."""

_numbers = itertools.count()
_by_number: "weakref.WeakValueDictionary[int, Weight]" = weakref.WeakValueDictionary()


def room_for(tensor: Any) -> int:
    """The device memory that a tensor's elements take in a streamer's buffer."""
    size: int = tensor.numel() * tensor.element_size()
    return -(-size // _core.streamed_alignment) * _core.streamed_alignment


def device_bytes(size: int, device: int) -> Any:
    form = _core.view_of_address((), 0, dtypes.named("uint8"), (size,), (), False, True)
    return FRAMEWORK.new_on_device(form, None, usual_order(FRAMEWORK, device))[0]


class Weight:
    """One parameter that streams.

    Attributes:
        key: Stands for it in a compiled graph, which can then serve every layer of its shape.
        blank: Its bytes on the meta device, for working out views.
        turn: Its feed, its group there and its place in the group, once it has those.
    """

    def __init__(self, name: str, source: Source, like: Any, device: int) -> None:
        self.name, self.source, self.device = name, source, device
        self.blank = torch.empty(like.nbytes, dtype=torch.uint8, device="meta")
        self.turn: tuple[Feed, int, int] | None = None
        number = next(_numbers)
        self.key = torch.tensor(number, device="cpu")
        _by_number[number] = self

    @staticmethod
    def of_key(key: Any) -> "Weight":
        return _by_number[int(key)]

    def copied(self) -> Any:
        """Its bytes in new device memory, which have arrived."""
        memory = device_bytes(room_for(self.blank), self.device)
        stream = usual_order(FRAMEWORK, self.device).stream
        if isinstance(self.source, _core.View):
            into = _core.view_like(memory, memory.data_ptr(), self.source)
            _core.copy_one(into, self.source, *stream)
        else:
            stash, index = self.source
            into = _core.view_like(memory, memory.data_ptr(), stash.form(index))
            _core.RestorePlan(stash, [into], [index], *stream).run(*stream, None)
        return memory


class Feed:
    """Streams groups of weights through one buffer, until it is stopped."""

    def __init__(self, groups: list[list[Weight]], buffer_bytes: int, device: int) -> None:
        buffer = device_bytes(buffer_bytes, device)
        sources = [[each.source for each in group] for group in groups]
        streamer = _core.Streamer(sources, describe(buffer), *usual_order(FRAMEWORK, device).stream)
        self.running: tuple[_core.Streamer, Any] | None = streamer, buffer
        for number, group in enumerate(groups):
            for index, weight in enumerate(group):
                weight.turn = self, number, index

    def stop(self) -> None:
        """Gives up the buffer. A weight that is still used gets a copy of its own each time."""
        self.running = None


class Leases:
    """Keeps the weights of one operation on the device, until its kernels are in the stream."""

    def __init__(self) -> None:
        self._leases: list[_core.Lease] = []
        self._buffers: list[Any] = []

    def __enter__(self) -> "Leases":
        return self

    def __exit__(self, *exception: object) -> None:
        for lease in self._leases:
            lease.release()

    def bytes_of(self, weight: Weight) -> Any:
        """A tensor that begins with the weight's bytes, for kernels in the current stream."""
        if weight.turn is None or (running := weight.turn[0].running) is None:
            return weight.copied()
        (streamer, buffer), (_, group, index) = running, weight.turn
        stream = usual_order(FRAMEWORK, weight.device).stream
        lease = streamer.acquire(group, *stream)
        if lease is None:  # This operation, or another thread, holds too much of the buffer.
            return weight.copied()
        self._leases.append(lease)
        self._buffers.append(buffer)
        FRAMEWORK.before_kernels(stream)
        return buffer[lease.address(index) - buffer.data_ptr() :]

    def outliving(self, result: Any) -> Any:
        """An operation's result, copied if it is a view of a buffer."""
        if type(result) in (list, tuple):
            return type(result)(map(self.outliving, result))
        if not (self._buffers and isinstance(result, torch.Tensor)):
            return result
        aliases = result.layout is not torch.strided or any(  # A sparse one may keep its values.
            torch._C._is_alias_of(result, buffer) for buffer in self._buffers
        )
        return result.clone() if aliases else result
