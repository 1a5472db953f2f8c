"""Joins tensors that are still in their files, with no byte read.

A checkpoint has a tensor for each expert, and Transformers joins those into one weight as it loads.
Joined in this way, that weight too can stream straight from the files.
"""

import contextvars
import math
from collections.abc import Sequence

import torch

from ... import _core
from ..._arrays.torch_tensors import describe, from_torch
from .layout import layout_of
from .record import Residency, StorageRecord
from .stored_tensor import StoredTensor, StreamedTensor
from .streamer import StoreOptions

_LEAST_RUN_BYTES = 4096
"""Each run of one tensor's bytes takes a read of its own."""

is_loading = contextvars.ContextVar("hostlink_is_loading", default=False)
"""Set while a library loads a model from stand-ins. Elsewhere a join gives a plain tensor."""


def joined_in_files(
    parts: Sequence[torch.Tensor], axis: int, adds_axis: bool
) -> StoredTensor | None:
    """What `torch.stack` gives, or `torch.cat` if no axis is added. None if it needs a copy."""
    alike = (type(each) is StreamedTensor and each.dtype == parts[0].dtype for each in parts)
    if not (is_loading.get() and all(alike)):
        return None
    first, axes = parts[0], parts[0].dim() + adds_axis
    if not -axes <= axis < axes or any(each.dim() != first.dim() for each in parts):
        return None
    axis %= axes
    others = {(*each.shape[:axis], *each.shape[axis + (not adds_axis) :]) for each in parts}
    rows = math.prod(first.shape[:axis])
    if len(others) > 1 or min(each.nbytes for each in parts) < max(rows, 1) * _LEAST_RUN_BYTES:
        return None
    if (entry := _core.joined_entries([describe(each) for each in parts], rows)) is None:
        return None
    extent = len(parts) if adds_axis else sum(each.shape[axis] for each in parts)
    shape = *first.shape[:axis], extent, *first.shape[axis + (not adds_axis) :]
    typed = _core.view_beside(entry, entry.address, from_torch(first.dtype), shape, ())
    assert isinstance(first, StoredTensor)
    stored = _core.StoredArray(typed, *StoreOptions())
    record = StorageRecord(stored, first.record.device, Residency.STREAMED, first.record.name)
    return StreamedTensor.over(
        record, layout_of(torch.empty(shape, dtype=first.dtype, device="meta"))
    )
