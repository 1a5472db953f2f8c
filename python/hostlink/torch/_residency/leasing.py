"""Gives a stored tensor's values on the device, for the length of a lease."""

import functools

import torch

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import describe
from .layout import Layout, strided_view
from .record import Residency, StorageRecord, whole_exposure_of
from .rows import rows_of
from .streamer import StoreOptions


def leased_view(
    record: StorageRecord,
    layout: Layout,
    leases: _core.Leases,
    borrowed: list[torch.Tensor],
    is_shared: bool = False,
) -> torch.Tensor:
    """A plain tensor for kernels in the current stream.

    If its memory will hold other values after the lease, that memory is added to `borrowed`. A
    caller that only gives the tensor to one kernel, to be read, may take one that `is_shared`.
    """
    if (exposure := whole_exposure_of(record)) is not None:
        borrowed.append(exposure.memory)
        return strided_view(exposure.for_stream(record.stream), layout)
    if (streamer := record.streamer) is None:
        if isinstance(record, ConvertedRecord) and record.source is not None:
            return strided_view(record.converted(leases), layout)
        return strided_view(record.read_to_device(), layout)
    rows = record.routing and rows_of(record)
    if rows and (values := rows.spanned_by(layout, leases, borrowed)) is not None:
        return values
    running, stream = streamer.running or streamer.start(), record.stream
    place = running.places.get(record.stored)
    address = place and leases.acquire(running.lessor(), *place, *stream)
    if not address:  # This operation, or another thread, holds too much of the buffer.
        return strided_view(record.read_to_device(), layout)
    GPU.before_kernels(stream)
    if is_shared:
        return running.shared_view_at(address, layout)
    borrowed.append(running.buffer)
    return running.view_at(address, layout)


class ConvertedRecord(StorageRecord):
    """A streamed weight in another type, which is converted again for each use.

    Autocast converts a weight before each product, and autograd keeps the result until backward.
    With this in its place neither keeps any memory. It gets values of its own only if they are
    written or saved.

    Attributes:
        source: None once it has values of its own.
    """

    def __init__(self, source: StorageRecord, layout: Layout, result: Layout) -> None:
        nbytes = torch.Size(result.shape).numel() * result.dtype.itemsize
        self._begin(nbytes, source.device, Residency.STREAMED, source.name)
        self.source: StorageRecord | None = source
        self.is_written_by_kernels = source.is_written_by_kernels
        self._layouts = layout, result
        self._writes, self._snapshot = source.writes, source.stored.clone()

    def converted(self, leases: _core.Leases) -> torch.Tensor:
        """The bytes in new device memory."""
        source, (layout, result) = self.source, self._layouts
        assert source is not None
        if source.writes != self._writes:
            source = StorageRecord(self._snapshot, self.device, Residency.STREAMED, self.name)
        memory = GPU.empty((self.nbytes,), torch.uint8, self.device)
        strided_view(memory, result).copy_(leased_view(source, layout, leases, []))
        return memory

    @functools.cached_property
    def stored(self) -> _core.StoredArray:  # type: ignore[override]
        with _core.Leases() as leases:
            elements = self.converted(leases).view(self._layouts[1].dtype)
        stream = usual_order(FRAMEWORK, self.device).stream
        (stored,) = _core.store([describe(elements)], *StoreOptions(), *stream)
        self.source = None
        return stored
