"""The one record of where a storage's bytes are."""

import enum
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.streams import Stream
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU, RECORD
from ..._arrays.torch_tensors import stored_record
from ..._base.error import Error
from .streamer import WeightStreamer, room_for


class Residency(enum.Enum):
    RESIDENT = enum.auto()
    """The storage has the values, and the store keeps a copy for the next park."""
    PARKED = enum.auto()
    STREAMED = enum.auto()


class Layout(NamedTuple):
    """How a tensor's elements lie in its storage. Strides and the offset count elements."""

    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())  # type: ignore[arg-type]


def strided_view(memory: torch.Tensor, layout: Layout) -> torch.Tensor:
    """A tensor with that layout over a tensor of bytes."""
    dtype, shape, strides, offset = layout
    elements = memory[: len(memory) - len(memory) % dtype.itemsize].view(dtype)
    return elements.as_strided(shape, strides, elements.storage_offset() + offset)


def refuse_capture(done: str) -> None:
    if FRAMEWORK.is_capturing():
        raise Error(f"Nothing can be {done} while a graph is captured.", "capturing")


class StorageRecord:
    """One storage's values in the store. It lives as long as a tensor of that storage does.

    Attributes:
        name: What errors call the tensor.
        meta_template: The storage's bytes on the meta device, for working out views.
        was_written: Whether the values have changed since they were stored.
        streamer: What sends a streamed record ahead of its use. Without one, each use reads a copy.
        group: The number of the group that it is sent with.
        stand_ins: The aliases of a parked record, by id, which become ordinary when it resumes.
    """

    def __init__(self, stored: _core.StoredArray, device: int, state: Residency, name: str) -> None:
        self.stored, self.device, self.state, self.name = stored, device, state, name
        self.nbytes = stored.form.nbytes
        self.meta_template = torch.empty(self.nbytes, dtype=torch.uint8, device="meta")
        self.was_written = False
        self.streamer: WeightStreamer | None = None
        self.group = 0
        self.stand_ins: weakref.WeakValueDictionary[int, torch.Tensor]
        self.stand_ins = weakref.WeakValueDictionary()

    @property
    def is_resident(self) -> bool:
        return self.state is Residency.RESIDENT

    @property
    def stream(self) -> Stream:
        """PyTorch's current stream on the record's device."""
        return usual_order(FRAMEWORK, self.device).stream

    def view_of(self, memory: torch.Tensor) -> _core.View:
        """Describes a tensor that begins with bytes like the record's."""
        return _core.view_like(memory, memory.data_ptr(), self.stored.form)

    def read_to_device(self) -> torch.Tensor:
        """The bytes in new device memory, once they have arrived."""
        memory = GPU.empty((room_for(self.nbytes),), torch.uint8, self.device)
        _core.copy_one(self.view_of(memory), self.stored.values(), *self.stream)
        return memory

    def write(self, values: _core.View) -> None:
        """Replaces all of the bytes. Only the GPU packs, so a streamed record's pass through it."""
        self.was_written = True
        is_on_host = not values.file_id and _core.device_at(values.address) != self.device
        if is_on_host and self.state is Residency.STREAMED:
            uploaded = self.view_of(GPU.empty((self.nbytes,), torch.uint8, self.device))
            _core.copy_one(uploaded, values, *self.stream)
            values = uploaded
        self.stored.overwrite(values, *self.stream)

    def stream_by(self, streamer: WeightStreamer | None, group: int = 0) -> None:
        assert self.state is Residency.STREAMED
        if self.streamer is not None:
            self.streamer.discard(self.stored, self.group)
        self.streamer, self.group = streamer, group
        if streamer is not None:
            streamer.add(self.stored, group)


def record_of(tensor: torch.Tensor) -> StorageRecord | None:
    """The record of a tensor that is parked or streamed."""
    record = stored_record(tensor)
    assert record is None or isinstance(record, StorageRecord)
    return record


def record_in(storage: torch.UntypedStorage) -> StorageRecord | None:
    """A storage's record, in any state."""
    return vars(storage).get(RECORD)
