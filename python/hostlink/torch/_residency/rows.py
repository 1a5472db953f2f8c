"""Brings some rows of a streamed weight to the device: experts, or the rows of a table."""

import contextvars
from typing import NamedTuple

import torch
from torch import nn

from ... import _core
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import describe
from .._inventory import places_in
from .layout import Layout, reach_of, strided_view
from .record import StorageRecord, bytes_of, records_under, whole_exposure_of
from .streamer import Running

_HOST_ROW_BYTES = 64 << 10
"""The link moves this much while the host fetches one row, as it must from a file."""


class Choice(NamedTuple):
    """The rows of a layer's own weights that its kernels will read, in the call that is running."""

    layer: nn.Module
    indices: torch.Tensor


current_choice = contextvars.ContextVar[Choice | None]("hostlink_choice", default=None)
calls_every_expert = contextvars.ContextVar("hostlink_calls_every_expert", default=False)
"""Set while a layer whose experts are modules has so many tokens that it will call nearly all."""


class Rows(NamedTuple):
    """A record as an array of its streamer's row cache.

    Attributes:
        are_experts: Whether the cache keeps them.
    """

    record: StorageRecord
    running: Running
    cache: _core.RowCache
    array: int
    total: int
    row_bytes: int
    are_experts: bool

    def is_whole_faster(self, requests: int) -> bool:
        """A whole weight is sent ahead of its use. A table's row crosses once for each request."""
        if self.are_experts:
            return requests >= self.total * _core.requests_for_whole_row
        if requests > 1 and not _core.usage_of([self.record.stored])[1]:
            return requests * max(self.row_bytes, _HOST_ROW_BYTES) >= self.record.nbytes
        return requests >= self.total

    def room(
        self, nbytes: int, layout: Layout, leases: _core.Leases | None, borrowed: list[torch.Tensor]
    ) -> tuple[int, torch.Tensor]:
        """The address of that many bytes, and a tensor in them.

        They are in the buffer, or new ones if it has no room or there are no `leases`.
        """
        stream = self.record.stream
        address = leases and leases.lend(self.running.lessor(), nbytes, *stream)
        if not address:
            memory = GPU.empty((nbytes,), torch.uint8, self.record.device)
            return memory.data_ptr(), strided_view(memory, layout)
        borrowed.append(self.running.buffer)
        GPU.before_kernels(stream)
        return address, self.running.view_at(address, layout)

    def for_kernels(self, indices: torch.Tensor) -> torch.Tensor:
        if GPU.device_of(indices) == self.record.device and indices.is_contiguous():
            return indices
        return GPU.empty(indices.shape, indices.dtype, self.record.device).copy_(indices)

    def fetch(
        self,
        indices: torch.Tensor,
        address: int,
        *,
        keep_places: bool = False,
        count_from_end: bool = False,
        skip_out_of_range: bool = False,
    ) -> None:
        indices, stream = self.for_kernels(indices), self.record.stream
        self.running.lessor()  # A graph that is being captured must hold the cache when it runs.
        options = keep_places, count_from_end, skip_out_of_range
        self.cache.fetch(self.array, describe(indices), address, *options, *stream)
        GPU.before_kernels(stream)

    def prefetch(self, likely: torch.Tensor, most_rows: int) -> None:
        """`likely` is from `for_kernels`, and must live until the cache's next fetch or `join`."""
        self.running.lessor()  # As for `fetch`.
        self.cache.prefetch(self.array, describe(likely), most_rows, *self.record.stream)

    def spanned_by(
        self, layout: Layout, leases: _core.Leases, borrowed: list[torch.Tensor]
    ) -> torch.Tensor | None:
        """A view's values, from the rows that it lies in. None if it is better sent whole."""
        start, end = layout.offset * layout.dtype.itemsize, reach_of(layout)
        first = start // self.row_bytes
        count = -(-end // self.row_bytes) - first
        if count <= 0 or (calls_every_expert.get() if self.total == 1 else 2 * count > self.total):
            return None
        # Libraries choose their kernels by an address's alignment, so each row keeps its own.
        skew = first * self.row_bytes % _core.streamed_alignment
        offset = (start - first * self.row_bytes + skew) // layout.dtype.itemsize
        moved, stream = Layout(*layout[:3], offset), self.record.stream
        address, values = self.room(skew + count * self.row_bytes, moved, leases, borrowed)
        self.cache.fetch_range(self.array, first, count, address + skew, *stream)
        GPU.before_kernels(stream)
        return values


def rows_of(record: StorageRecord) -> Rows | None:
    """None unless the record is routed. A kernel that has all of it may be writing it."""
    if record.routing is None or record.streamer is None or whole_exposure_of(record):
        return None
    running = record.streamer.running or record.streamer.start()
    if running.cache is None or (array := running.rows.get(record.stored)) is None:
        return None
    total, are_experts = record.routing
    return Rows(record, running, running.cache, array, total, record.nbytes // total, are_experts)


def chosen_rows(record: StorageRecord, leases: _core.Leases | None) -> torch.Tensor | None:
    """Room for the record's bytes, in which only the rows of the current choice have values.

    None if no choice is about the record, or it is better sent whole.
    """
    if (choice := current_choice.get()) is None or (rows := rows_of(record)) is None:
        return None
    own = records_under(each for _, each in places_in(choice.layer, ""))
    if rows.is_whole_faster(choice.indices.numel()) or record not in own:
        return None
    address, room = rows.room(record.nbytes, bytes_of(record), leases, [])
    # A layer may clamp the index that stands for no expert, and mask that expert's result.
    indices = choice.indices.long().clamp(-rows.total, rows.total - 1)
    rows.fetch(indices, address, keep_places=True, count_from_end=True)
    return room
