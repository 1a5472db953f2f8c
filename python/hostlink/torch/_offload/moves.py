"""Moves a model's weights into the store and out of it.

Each weight changes at once, and each function skips those that are already where it would put them.
So after any failure, running the opposite move brings the model back.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import nn

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.streams import HOST
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_freeing import free_in_background
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import describe
from ..._transfer.move import to_device, to_host
from .._compat import modules
from .._inventory import Role, TensorEntry
from .._residency.record import Layout, Residency, StorageRecord, layout_of, record_of
from .._residency.steps import run_at_once
from .._residency.stored_tensor import StoredTensor
from .._residency.streamer import WeightStreamer
from .._residency.swapping import to_plain, to_stand_in
from .budget import Plan
from .weights import Weight, entries_in, size_of


class Holding(NamedTuple):
    """How the store holds a model's weights."""

    memory: int
    pack: bool


def keep_places(entries: Iterable[TensorEntry], *roles: Role) -> None:
    """Has modules hold their entries' tensors. A scripted one follows a swapped C++ tensor away."""
    for entry in entries:
        for place in entry.places if entry.role in roles else ():
            if place.table[place.key] is not entry.tensor:
                place.table[place.key] = entry.tensor


def _batches(groups: list[list[Weight]], buffer_bytes: int) -> Iterator[list[Weight]]:
    """Whole groups, which fit where the buffer will be."""
    batch: list[Weight] = []
    room = limit = min(buffer_bytes, _core.offload_batch_bytes)
    for whole in groups:
        group = [each for each in whole if not isinstance(each.tensor, StoredTensor)]
        if batch and size_of(group) > room:
            yield batch
            batch, room = [], limit
        batch += group
        room -= size_of(group)
    yield from [batch] if batch else []


def _store_batch(batch: list[Weight], device: int, holding: Holding) -> list[torch.Tensor]:
    """Makes the weights stand-ins, and returns their old values."""
    old = [each.tensor.detach() for each in batch]
    values = to_device(old, device=device)
    templates = [torch.empty_like(each, device="meta") for each in values]
    dense = [
        each.resolve_conj().resolve_neg() if each.stride() == template.stride() else each.clone()
        for each, template in zip(values, templates, strict=True)
    ]
    views = [describe(each.as_strided((each.numel(),), (1,))) for each in dense]
    stored = _core.store(views, *holding, *usual_order(FRAMEWORK, device).stream)
    for weight, each, template in zip(batch, stored, templates, strict=True):
        record = StorageRecord(each, device, Residency.STREAMED, weight.entries[0].name)
        make_stand_in(weight, record, layout_of(template))
    return old


def make_stand_in(weight: Weight, record: StorageRecord, layout: Layout) -> None:
    run_at_once(
        [step for each in weight.entries for step in to_stand_in(each.tensor, record, layout)]
    )
    keep_places(weight.entries, Role.PARAMETER)


def store_weights(plan: Plan, holding: Holding) -> None:
    """Frees each batch of weights once it is stored, so that the host has one copy of the model."""
    freeing: threading.Thread | None = None
    for batch in _batches(plan.streamed, plan.buffer_bytes):
        replaced = _store_batch(batch, plan.device, holding)
        if freeing is not None:
            freeing.join()
        freeing = free_in_background(replaced)
        del replaced


def start_streaming(groups: list[list[StorageRecord]], plan: Plan) -> None:
    streamer = WeightStreamer(plan.device, plan.buffer_bytes)
    for number, group in enumerate(groups):
        for record in group:
            record.stream_by(streamer, number)
    if groups:
        streamer.start()


def records_in(weights: Iterable[Weight]) -> list[StorageRecord]:
    return [record for each in weights if (record := record_of(each.tensor)) is not None]


def _moved(tensor: torch.Tensor, device: int) -> torch.Tensor:
    result: torch.Tensor = to_host(tensor) if device == HOST else to_device(tensor, device=device)
    return result


def make_plain(weights: list[Weight], devices: Mapping[Weight, int]) -> None:
    """Makes stand-ins ordinary one at a time, so that the store's memory goes as they do."""
    for record in records_in(weights):
        record.stream_by(None)
    for weight in weights:
        if isinstance(stand_in := weight.tensor, StoredTensor):
            values = _moved(stand_in.read_to_device(), devices[weight])
            stand_ins = [each.tensor for each in weight.entries]
            run_at_once(
                [
                    step
                    for each in stand_ins
                    if isinstance(each, StoredTensor)
                    for step in to_plain(each, values)
                ]
            )
            del values
        keep_places(weight.entries, Role.PARAMETER)


def move_back(model: nn.Module, weights: list[Weight], devices: Mapping[Weight, int]) -> None:
    """Undoes a move of the model's ordinary tensors. Its buffers are the old objects again."""
    entries = entries_in(weights)
    keep_places(entries, Role.BUFFER)
    wanted = {id(entry.tensor): devices[each] for each in weights for entry in each.entries}

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        device = wanted.get(id(tensor))
        stays = isinstance(tensor, StoredTensor) or device in (None, GPU.device_of(tensor))
        return tensor if stays or device is None else _moved(tensor, device)

    modules.apply(model, convert)
