"""The one record of where a storage's bytes are."""

import enum
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.streams import Stream
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU, RECORD
from ..._arrays.torch_tensors import stored_record
from ..._base.error import Error
from .._compat import tensors
from .._inventory import parts_of
from .layout import Layout
from .spiller import MOST_AHEAD, Spiller
from .streamer import Routing, WeightStreamer, room_for


class Residency(enum.Enum):
    RESIDENT = enum.auto()
    """The storage has the values, and the store keeps a copy for the next park."""
    PARKED = enum.auto()
    STREAMED = enum.auto()


def refuse_capture(done: str) -> None:
    if FRAMEWORK.is_capturing():
        raise Error(f"Nothing can be {done} while a graph is captured.", "capturing")


@dataclass(eq=False)
class Exposure:
    """A record's bytes at an address that kernels know, until `scope` ends.

    Attributes:
        stream: The one that the memory was leased in.
        sums: The bytes' checksums before the kernels and after them, if the bytes are watched.
        is_bound: Whether the storages of the record's stand-ins have the address.
        is_partial: Whether only the experts that the call has chosen are there, to be read.
    """

    memory: torch.Tensor
    stream: Stream
    scope: _core.CallScope
    sums: torch.Tensor | None = None
    is_bound: bool = False
    is_partial: bool = False
    _other_streams: set[Stream] = field(default_factory=set)

    def for_stream(self, stream: Stream) -> torch.Tensor:
        if stream != self.stream:
            self._other_streams.add(stream)
            _core.wait_stream(*stream, *self.stream)
        return self.memory

    def join_streams(self) -> None:
        for each in self._other_streams:
            _core.wait_stream(*self.stream, *each)


exposure_of: Callable[["StorageRecord"], Exposure | None] = _core.exposure_of
"""A record's exposure in a call that this thread is making."""


def whole_exposure_of(record: "StorageRecord") -> Exposure | None:
    """The exposure that has the record's newest values, if one has them all."""
    exposure = exposure_of(record)
    return None if exposure is None or exposure.is_partial else exposure


class Deferred(NamedTuple):
    """Stored values, and what is yet to be done to their bytes on the device, in a stream."""

    stored: _core.StoredArray
    finish: Callable[[Stream, torch.Tensor], None] | None = None


class StorageRecord:
    """One storage's values in the store. It lives as long as a tensor of that storage does.

    Attributes:
        name: What errors call the tensor.
        was_written: Whether the values have changed since they were stored.
        writes: How often they have.
        is_written_by_kernels: Whether one has changed them through their address. None until a
            kernel has had the address.
        streamer: What sends a streamed record ahead of its use. Without one, each use reads a copy.
        group: The number of the group that it is sent with.
        routing: Set if a use may need only some of its rows.
        spiller: Set for what training changes at each step. Its new values are stored raw.
        later: For a gradient, the one that backward produced next.
    """

    def __init__(self, stored: _core.StoredArray, device: int, state: Residency, name: str) -> None:
        self._begin(stored.form.nbytes, device, state, name)
        self.stored = stored

    def _begin(self, nbytes: int, device: int, state: Residency, name: str) -> None:
        self.streamer: WeightStreamer | None = None
        self.routing: Routing | None = None
        self.spiller: Spiller | None = None
        self.later: weakref.ref[StorageRecord] | None = None
        self.nbytes, self.device, self.state, self.name = nbytes, device, state, name
        self.was_written = False
        self.writes = self.group = 0
        self.is_written_by_kernels: bool | None = None

    def __del__(self) -> None:
        if (streamer := vars(self).get("streamer")) is not None:
            streamer.discard(self.stored, self.group)
        if (spiller := vars(self).get("spiller")) is not None:
            spiller.native.forget(self.deferred.stored)

    @functools.cached_property
    def stand_ins(self) -> weakref.WeakValueDictionary[int, torch.Tensor]:
        """The aliases of a parked record, by id, which become ordinary when it resumes."""
        return weakref.WeakValueDictionary()

    @property
    def deferred(self) -> Deferred:
        """For a caller that brings the bytes to the device anyway."""
        return Deferred(self.stored)

    @property
    def is_resident(self) -> bool:
        return self.state is Residency.RESIDENT

    @property
    def stream(self) -> Stream:
        """PyTorch's current stream on the record's device."""
        return usual_order(FRAMEWORK, self.device).stream

    def view_of(self, memory: torch.Tensor) -> _core.View:
        """Describes a tensor that begins with bytes like the record's."""
        return _core.view_like(memory, memory.data_ptr(), self.deferred.stored.form)

    def read_to_device(self) -> torch.Tensor:
        """The bytes in new device memory, once they have arrived."""
        if FRAMEWORK.is_capturing():
            raise Error(
                f"A graph cannot capture this use of {self.name}, which writes it, or needs more "
                "streamed weights at once than the buffer holds. Raise device_budget.",
                "capturing",
            )
        memory, stream = GPU.empty((room_for(self.nbytes),), torch.uint8, self.device), self.stream
        exposure = whole_exposure_of(self)
        values = self.view_of(exposure.for_stream(stream)) if exposure else self.stored.values()
        _core.copy_one(self.view_of(memory), values, *stream)
        return memory

    def write(self, values: _core.View) -> None:
        """Replaces all of the bytes. Only the GPU packs, so a streamed record's pass through it."""
        self.was_written, self.writes = True, self.writes + 1
        is_on_host = not values.file_id and _core.device_at(values.address) != self.device
        if is_on_host and self.state is Residency.STREAMED:
            uploaded = self.view_of(GPU.empty((self.nbytes,), torch.uint8, self.device))
            _core.copy_one(uploaded, values, *self.stream)
            values = uploaded
        self.stored.overwrite(values, *self.stream)
        if self.streamer is not None:
            self.streamer.note_overwrite(self.stored)
        if (exposure := exposure_of(self)) is not None:
            exposed = self.view_of(exposure.for_stream(self.stream))
            _core.copy_one(exposed, self.stored.values(), *self.stream)

    def spill(self, memory: torch.Tensor, spiller: Spiller) -> None:
        """As `write`, with no wait, from bytes on the device that nothing will change."""
        self.was_written, self.writes = True, self.writes + 1
        spiller.native.overwrite(self.stored, self.view_of(memory), *self.stream)
        if self.streamer is not None:
            self.streamer.note_overwrite(self.stored)

    def read_for_change(self) -> torch.Tensor:
        """The bytes in new device memory. As backward adds to one gradient, the next ones come."""
        is_usual = tensors.in_backward() and not (exposure_of(self) or FRAMEWORK.is_capturing())
        if self.spiller is None or not is_usual:
            return self.read_to_device()
        later: list[_core.StoredArray] = []
        following = self.later
        while following and (record := following()) and len(later) < MOST_AHEAD:
            later.append(record.deferred.stored)
            following = record.later
        return fetched(self.spiller, [self], later)[0]

    def take(self, memory: torch.Tensor) -> None:
        """Stores bytes from `read_for_change`, which the caller gives up."""
        if self.spiller is None or exposure_of(self) is not None:
            self.write(self.view_of(memory))
        else:
            self.spill(memory, self.spiller)

    def stream_by(
        self, streamer: WeightStreamer | None, group: int = 0, routing: Routing | None = None
    ) -> None:
        assert self.state is Residency.STREAMED
        if self.streamer is not None:
            self.streamer.discard(self.stored, self.group)
        self.streamer, self.group, self.routing = streamer, group, routing
        if streamer is not None:
            streamer.add(self.stored, group, routing)


def fetched(
    spiller: Spiller, records: Sequence[StorageRecord], later: list[_core.StoredArray]
) -> list[torch.Tensor]:
    """Each record's bytes in new device memory. The `later` arrays start now."""
    values = [each.deferred for each in records]
    memories = spiller.fetch([each.stored for each in values], later)
    for (_, finish), memory in zip(values, memories, strict=True):
        if finish is not None:
            finish(spiller.stream, memory)
    return memories


def bytes_of(record: StorageRecord) -> Layout:
    return Layout(torch.uint8, (record.nbytes,), (1,), 0)


def record_of(tensor: torch.Tensor) -> StorageRecord | None:
    """The record of a tensor that is parked or streamed."""
    record = stored_record(tensor)
    assert record is None or isinstance(record, StorageRecord)
    return record


def records_under(weights: Iterable[torch.Tensor]) -> Iterator[StorageRecord]:
    """Those of the parts that are parked or streamed, a quantized weight's scales among them."""
    return filter(None, (record_of(part) for each in weights for part in parts_of(each)))


def record_in(storage: torch.UntypedStorage) -> StorageRecord | None:
    """A storage's record, in any state."""
    return vars(storage).get(RECORD)
