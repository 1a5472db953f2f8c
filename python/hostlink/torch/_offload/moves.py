"""Moves a model's weights into the store and out of it.

Each weight changes at once, and each function skips those that are already where it would put them.
So after any failure, running the opposite move brings the model back.
"""

import functools
import threading
from collections.abc import Iterable, Mapping

import torch
from torch import nn

from ... import _core
from ..._arrays import torch_graphs
from ..._arrays.entry import Entry
from ..._arrays.streams import HOST
from ..._arrays.torch_freeing import free_in_background
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_graphs import Absence
from ..._arrays.torch_tensors import flatten_wrapper, inner_tensors, is_wrapper
from ..._transfer.move import to_device, to_host
from .._compat import modules, tensors
from .._inventory import Role, TensorEntry
from .._residency.layout import Layout, layout_of, strided_view
from .._residency.pieces import pieces_of
from .._residency.record import Residency, StorageRecord
from .._residency.steps import exchanging, run_at_once
from .._residency.stored_tensor import StoredTensor
from .._residency.storing import store_tensors
from .._residency.streamer import StoreOptions, WeightStreamer
from .._residency.swapping import to_plain, to_stand_in
from .weights import Weight, entries_in, is_in_file, size_of


def keep_places(entries: Iterable[TensorEntry], *roles: Role) -> None:
    """Has modules hold their entries' tensors. A scripted one follows a swapped C++ tensor away."""
    for entry in entries:
        for place in entry.places if entry.role in roles else ():
            if place.table[place.key] is not entry.tensor:
                place.table[place.key] = entry.tensor


def batches_of(groups: Iterable[list[Weight]], most_bytes: int) -> list[list[Weight]]:
    """Whole groups, of at most that size together unless one is larger."""
    pieces = pieces_of(filter(None, groups), size_of, min(most_bytes, _core.offload_batch_bytes))
    return [[each for group in piece for each in group] for piece in pieces if piece]


def _tell_graphs(weights: list[Weight], values: list[torch.Tensor]) -> None:
    """A graph that points to the weights' device memory must not be replayed once that is free."""
    for weight, each in zip(weights, values, strict=True):
        if graphs := torch_graphs.graphs_on(GPU.device_of(each)):
            start = each.untyped_storage().data_ptr()
            absence = Absence(weight.name, start, start + each.untyped_storage().nbytes(), True)
            run_at_once(torch_graphs.telling(graphs, [absence]))


def _store_batch(batch: list[Weight], device: int, options: StoreOptions) -> list[torch.Tensor]:
    """Makes the weights stand-ins, and returns their old values."""
    with tensors.without_torch_function():
        old = [each.tensor.detach() for each in batch]
    records = store_tensors(old, device, options)
    _tell_graphs(batch, old)
    for weight, (stored, layout) in zip(batch, records, strict=True):
        make_stand_in(
            weight, StorageRecord(stored, device, Residency.STREAMED, weight.name), layout
        )
    return old


def make_stand_in(weight: Weight, record: StorageRecord, layout: Layout) -> None:
    run_at_once([step for each in weight.tensors for step in to_stand_in(each, record, layout)])
    keep_places(weight.entries, Role.PARAMETER, Role.BUFFER)


def store_weights(
    groups: Iterable[list[Weight]], most_bytes: int, device: int, options: StoreOptions
) -> None:
    """Frees each batch of weights once it is stored, so that the host has one copy of the model.

    The weights on the host pass through at most that much of the device.
    """
    freeing: threading.Thread | None = None
    plain = ([each for each in group if not each.record] for group in groups)
    for batch in batches_of(plain, most_bytes):
        replaced = _store_batch(batch, device, options)
        if freeing is not None:
            freeing.join()
        freeing = free_in_background(replaced)
        del replaced


def _read_together(records: list[StorageRecord], device: int) -> list[torch.Tensor]:
    entries = [Entry(each.stored.values()) for each in records]
    values: list[torch.Tensor] = to_device(entries, device=device, framework="torch")
    return values


def repack(
    weights: list[Weight],
    device: int,
    options: StoreOptions,
    reserve: _core.PageReserve | None = None,
) -> None:
    """Gives stored weights new host memory, in one block. They pass through the device together."""
    records = records_in(weights)
    packed = store_tensors(_read_together(records, device), device, options, reserve)
    for record, (stored, _) in zip(records, packed, strict=True):
        record.stream_by(None)
        record.stored = stored


def start_streaming(groups: list[list[Weight]], streamer: WeightStreamer) -> None:
    streamer.clear()
    for number, group in enumerate(groups):
        for weight in group:
            if weight.record is not None:
                weight.record.stream_by(streamer, number, weight.routing)
    if groups:
        streamer.start()


def stop_streaming(weights: Iterable[Weight]) -> None:
    for record in records_in(weights):
        record.stream_by(None)


def records_in(weights: Iterable[Weight]) -> list[StorageRecord]:
    return [record for each in weights if (record := each.record) is not None]


def _moved(tensor: torch.Tensor, device: int) -> torch.Tensor:
    result: torch.Tensor = to_host(tensor) if device == HOST else to_device(tensor, device=device)
    return result


def _make_ordinary(weight: Weight, values: torch.Tensor) -> None:
    stand_ins = [each for each in weight.tensors if isinstance(each, StoredTensor)]
    run_at_once([step for each in stand_ins for step in to_plain(each, values)])
    keep_places(weight.entries, Role.PARAMETER, Role.BUFFER)


def make_plain(weights: list[Weight], devices: Mapping[Weight, int]) -> None:
    """Makes stand-ins ordinary one at a time, so that the store's memory goes as they do."""
    stop_streaming(weights)
    for weight in weights:
        if isinstance(stand_in := weight.tensor, StoredTensor):
            _make_ordinary(weight, _moved(stand_in.read_to_device(), devices[weight]))
        else:
            keep_places(weight.entries, Role.PARAMETER)


def read_from_files(weights: list[Weight], device: int) -> None:
    """Makes those that are in files ordinary tensors on the device, with one transfer."""
    in_files = list(filter(is_in_file, weights))
    stop_streaming(in_files)
    for weight, values in zip(in_files, _read_together(records_in(in_files), device), strict=True):
        memory = values.view(-1).view(torch.uint8)
        _make_ordinary(weight, strided_view(memory, layout_of(weight.tensor)))


def follow_inner_tensors(entries: Iterable[TensorEntry]) -> None:
    """Puts each wrapper on the host whose streamed parts have gone there, with its other parts."""
    for each in (entry.tensor for entry in entries):
        if (
            is_wrapper(each)
            and not each.is_cpu
            and any(at.is_cpu for at in inner_tensors(each) or ())
        ):
            parts, unflatten = flatten_wrapper(each)
            moved = unflatten(to_host(parts)).requires_grad_(each.requires_grad)
            run_at_once(
                [*exchanging(each, moved), functools.partial(vars(each).update, vars(moved))]
            )


def bring_to_host(weights: list[Weight]) -> None:
    """Makes stand-ins ordinary tensors on the host, and puts the wrappers around them there."""
    make_plain(weights, dict.fromkeys(weights, HOST))
    follow_inner_tensors(entries_in(weights))


def move_back(model: nn.Module, weights: list[Weight], devices: Mapping[Weight, int]) -> None:
    """Undoes a move of the model's ordinary tensors. Its buffers are the old objects again."""
    keep_places(entries_in(weights), Role.BUFFER)
    wanted = {id(tensor): devices[each] for each in weights for tensor in each.tensors}

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        device = wanted.get(id(tensor))
        stays = isinstance(tensor, StoredTensor) or device in (None, GPU.device_of(tensor))
        return tensor if stays or device is None else _moved(tensor, device)

    modules.apply(model, convert)
