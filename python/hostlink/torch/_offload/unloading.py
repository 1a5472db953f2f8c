"""Takes a model's weights out of its modules, and puts them back."""

import threading
from collections.abc import Iterator
from typing import Any

import torch

from ... import _core
from ..._arrays.entry import Entry
from ..._arrays.order import usual_order
from ..._arrays.streams import HOST
from ..._arrays.torch import FRAMEWORK, describe
from ..._arrays.torch_freeing import free_in_background
from ..._base.error import Error
from ..._transfer.copy import copy
from ..._transfer.move import to_device, to_host
from .._streamed_tensor import StreamedTensor
from .._weights import Feed, Weight
from .budget import Layout
from .slots import Slot, size_of


def _batches(layout: Layout) -> Iterator[list[Slot]]:
    """Whole groups, which fit where the buffer will be."""
    batch: list[Slot] = []
    room = limit = min(layout.buffer_bytes, _core.offload_batch_bytes)
    for group in layout.streamed:
        if batch and size_of(group) > room:
            yield batch
            batch, room = [], limit
        batch += group
        room -= size_of(group)
    yield from [batch] if batch else []


def _stand_ins(batch: list[Slot], device: int, memory: int, pack: bool) -> list[Any]:
    """Puts the slots' values in one stash."""
    values = to_device([slot.tensor.detach() for slot in batch], device=device)
    forms = [torch.empty_like(each, device="meta") for each in values]
    dense = [
        each.resolve_conj().resolve_neg() if each.stride() == form.stride() else each.clone()
        for each, form in zip(values, forms, strict=True)
    ]
    views = [describe(each.as_strided((each.numel(),), (1,))) for each in dense]
    stash = _core.Stash(views, memory, pack, *usual_order(FRAMEWORK, device).stream)
    return [
        StreamedTensor._of(Weight(slot.names[0], (stash, index), form, device), form)
        for index, (slot, form) in enumerate(zip(batch, forms, strict=True))
    ]


def _feed_for(groups: list[list[Any]], layout: Layout, device: int) -> Feed | None:
    weights = [[tensor._weight for tensor in group] for group in groups]
    return Feed(weights, layout.buffer_bytes, device) if groups else None


def put_back(slots: list[Slot], on_host: bool) -> None:
    """Makes streamed weights ordinary, one at a time, so that their stashes go as they do."""
    for slot in slots:
        if isinstance(slot.tensor, StreamedTensor):
            values = slot.tensor._fetched()
            slot.fill(to_host(values) if on_host else values)
            del values


def put_back_stranded(slots: list[Slot]) -> None:
    """Finishes the undoing of a failed `offload`, whose stashed weights no feed has taken."""
    streamed = [slot for slot in slots if isinstance(slot.tensor, StreamedTensor)]
    put_back([slot for slot in streamed if slot.tensor._weight.turn is None], on_host=True)


def _undo(resident: list[Slot], streamed: list[Slot], on_host: bool) -> None:
    if on_host:
        for slot in resident:
            if FRAMEWORK.device_of(slot.tensor) != HOST:
                slot.fill(to_host(slot.tensor.detach()))
    put_back(streamed, on_host)


def stream_from_stash(
    model: Any, layout: Layout, device: int, memory: int, pack: bool
) -> Feed | None:
    """Frees each batch of weights once it is stashed. A failure puts them back."""
    streamed = [slot for group in layout.streamed for slot in group]
    on_host = all(FRAMEWORK.device_of(slot.tensor) == HOST for slot in streamed + layout.resident)
    freeing: threading.Thread | None = None
    try:
        for batch in _batches(layout):
            stand_ins = _stand_ins(batch, device, memory, pack)
            replaced = [slot.fill(each) for slot, each in zip(batch, stand_ins, strict=True)]
            del stand_ins
            if freeing is not None:
                freeing.join()
            freeing = free_in_background(replaced)
            del replaced
        FRAMEWORK.release_cache()
        to_device(model, device=device)
        groups = [[slot.tensor for slot in group] for group in layout.streamed]
        return _feed_for(groups, layout, device)
    except BaseException as failure:
        try:
            _undo(layout.resident, streamed, on_host)
        except Exception as second:
            raise Error(
                f"offload failed with {failure!r}, and then putting the weights back failed with "
                f"{second!r}. Call offload again, whose handle can remove() them.",
                second.code if isinstance(second, Error) and second.sticky else "offloaded",
            ) from second
        raise


def stream_from_file(entries: dict[Slot, _core.View], layout: Layout, device: int) -> Feed | None:
    """Changes the model only when all that can fail has succeeded."""
    order, new = usual_order(FRAMEWORK, device), {}
    read = [slot for slot in layout.resident if slot in entries]
    for slot in read:
        new[slot] = FRAMEWORK.new_on_device(entries[slot], None, order)[0]
    copy([new[slot] for slot in read], [Entry(entries[slot]) for slot in read])
    kept = [slot for slot in layout.resident if slot not in entries]
    new |= zip(kept, to_device([slot.tensor for slot in kept], device=device), strict=True)
    for group in layout.streamed:
        for slot in group:
            form = FRAMEWORK.template(entries[slot])
            new[slot] = StreamedTensor._of(Weight(slot.names[0], entries[slot], form, device), form)
    feed = _feed_for([[new[slot] for slot in group] for group in layout.streamed], layout, device)
    for slot, values in new.items():
        slot.fill(values)
    return feed
