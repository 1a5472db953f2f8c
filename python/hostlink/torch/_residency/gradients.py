"""Sends the gradients of streamed weights to the store, as backward produces them."""

import weakref
from collections.abc import Iterable

import torch

from ... import _core
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_tensors import describe, has_no_gaps, is_just_its_bytes
from .._compat import compiler
from .clipping import GradientRecord
from .layout import Layout, layout_of
from .record import Residency, StorageRecord
from .spiller import Spiller, require_host_memory
from .stored_tensor import StoredTensor, StreamedTensor

SMALL_BYTES = 16 << 10
"""Gradients, state, buffers and scales under this stay resident. Each would cost nearly as much
time as a large one, and most buffers that a module writes are that small."""


def is_worth_spilling(tensor: torch.Tensor | None) -> bool:
    if type(tensor) is not torch.Tensor or not is_just_its_bytes(tensor):
        return False
    return not tensor.requires_grad and tensor.nbytes >= SMALL_BYTES and has_no_gaps(tensor)


def _spill(tensor: torch.Tensor, spiller: Spiller) -> tuple[_core.StoredArray, Layout]:
    elements = describe(tensor.as_strided((tensor.numel(),), (1,)))
    return spiller.native.spill(elements, *spiller.stream), layout_of(tensor)._replace(offset=0)


def spilled(tensor: torch.Tensor, spiller: Spiller, name: str) -> StoredTensor:
    """A stand-in with the values of a tensor that `is_worth_spilling`, and that nothing writes."""
    stored, layout = _spill(tensor, spiller)
    record = StorageRecord(stored, spiller.device, Residency.STREAMED, name)
    record.spiller = spiller
    return StreamedTensor.over(record, layout)


def training_bytes(parameters: Iterable[torch.Tensor]) -> int:
    """The host memory that training will add for those that stream: gradients, and raw values."""
    streamed = (
        each for each in parameters if isinstance(each, StreamedTensor) and each.requires_grad
    )
    records = {each.record for each in streamed if each.record.spiller is None}
    held_bytes, _ = _core.usage_of([each.stored for each in records])
    size = sum(each.nbytes for each in records)
    return 2 * size - min(held_bytes, size)


@compiler.never_traced
def store_gradient(weight: torch.Tensor) -> None:
    """A later backward adds to the stored gradient, as it would to any other."""
    if not isinstance(weight, StreamedTensor) or (streamer := weight.record.streamer) is None:
        return
    if (gradient := weight.grad) is None or FRAMEWORK.is_capturing():
        return
    if streamer.spiller is None:
        require_host_memory(training_bytes(streamer.parameters()), "Training the streamed weights")
        streamer.spiller = Spiller(streamer.device, streamer.options.memory)
    spiller = weight.record.spiller = streamer.spiller
    if is_worth_spilling(gradient):
        record = GradientRecord(*_spill(gradient, spiller), spiller, f"{weight.record.name}.grad")
        record.note_norm(gradient)
        weight.grad = StreamedTensor.over(record, record.layout)
        earlier, streamer.last_gradient = streamer.last_gradient(), weakref.ref(record)
        if isinstance(earlier, StorageRecord):
            earlier.later = weakref.ref(record)


StoredTensor.store_gradient = staticmethod(store_gradient)
