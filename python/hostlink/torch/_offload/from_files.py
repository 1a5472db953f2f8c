"""Offloads a model straight from its checkpoint's files."""

import functools
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn

from ... import _core
from ..._arrays.entry import Entry
from ..._arrays.order import usual_order
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_tensors import describe
from ..._transfer.copy import copy
from ..._transfer.move import to_device
from .._compat.tensors import Step
from .._inventory import Role, TensorEntry
from .._residency.layout import layout_of
from .._residency.record import Residency, StorageRecord
from .._residency.steps import run_at_once
from .._residency.stored_tensor import StoredTensor
from .._residency.storing import store_tensors
from .._residency.streamer import StoreOptions
from .._residency.swapping import replacing, to_plain, to_stand_in
from .arrangement import Arrangement
from .budget import Plan
from .member import dismiss
from .moves import keep_places, stop_streaming
from .sources import Sources
from .weights import entries_in

_Result = TypeVar("_Result")


def _stored(source: _core.View, device: int, options: StoreOptions) -> _core.StoredArray:
    """A stand-in needs elements in a row and in the host's byte order, which an .npz may lack."""
    if source.file_id and source.is_row_major and not source.swapped:
        return _core.StoredArray(source, *options)
    plain = to_device(Entry(source), device=device, framework="torch").contiguous()
    return store_tensors([plain], device, options)[0][0]


def _giving(entry: TensorEntry, values: torch.Tensor) -> list[Step]:
    """The steps after which the model has these values in the entry's places."""
    tensor = entry.tensor
    if isinstance(tensor, StoredTensor):
        return to_plain(tensor, values)
    if entry.role is Role.PARAMETER:
        return replacing(tensor, values)
    return [functools.partial(each.table.__setitem__, each.key, values) for each in entry.places]


def stream_from_files(
    model: nn.Module, sources: Sources, plan: Plan, shared: Arrangement, then: Callable[[], _Result]
) -> _Result:
    """Changes the model at once, when all that can fail has succeeded, and then calls `then`.

    The model's own values are kept until then, so that it can have them back.
    """
    order = usual_order(FRAMEWORK, plan.device)
    read = [each for each in plan.resident if each in sources]
    values = {each: FRAMEWORK.new_on_device(sources[each], None, order)[0] for each in read}
    copy(list(values.values()), [Entry(sources[each]) for each in read])
    kept = [each for each in plan.resident if each not in sources]
    moved = to_device([each.tensor.detach() for each in kept], device=plan.device)
    values |= zip(kept, moved, strict=True)
    steps = [
        step
        for each in plan.resident
        for entry in each.entries
        for step in _giving(entry, values[each])
    ]
    streamed = plan.streamed_weights
    for weight in streamed:
        source = sources[weight] if weight in sources else describe(weight.tensor.detach())
        stored = _stored(source, plan.device, shared.streamer.options)
        record = StorageRecord(stored, plan.device, Residency.STREAMED, weight.name)
        layout = layout_of(FRAMEWORK.template(source))
        steps += [step for each in weight.tensors for step in to_stand_in(each, record, layout)]
    entries = entries_in([*plan.resident, *streamed])
    old = {entry: entry.tensor.detach() for entry in entries}
    try:
        run_at_once(steps)
        keep_places(entries, Role.PARAMETER)
        shared.start(plan)
        return then()
    except BaseException:
        dismiss(model)
        stop_streaming(streamed)
        for entry in entries:
            if entry.role is Role.PARAMETER or isinstance(entry.tensor, StoredTensor):
                run_at_once(_giving(entry, old[entry]))
        keep_places(entries, Role.PARAMETER, Role.BUFFER)
        raise
