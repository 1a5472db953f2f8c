"""Offloads a model straight from its checkpoint's files."""

import functools
import itertools
from collections.abc import Callable
from typing import TypeVar

import torch

from ... import _core
from ..._arrays.entry import Entry
from ..._arrays.order import usual_order
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_tensors import describe, from_torch
from ..._base import dtypes
from ..._base.arguments import Path
from ..._base.messages import quoted, shown, some_of, warn
from ..._files.file import open_tensors
from ..._transfer.copy import copy
from ..._transfer.move import to_device
from .._compat.tensors import Step
from .._inventory import Role, TensorEntry, listed
from .._matching import entries_of, match
from .._residency.record import Residency, StorageRecord, layout_of
from .._residency.steps import run_at_once
from .._residency.stored_tensor import StoredTensor
from .._residency.swapping import replacing, to_plain, to_stand_in
from .budget import Plan
from .moves import Holding, keep_places, start_streaming
from .weights import Weight, entries_in, is_plain

_Result = TypeVar("_Result")

Sources = dict[Weight, _core.View]
"""The file's entry for each weight that takes its values from there."""


def _check(tensor: torch.Tensor, name: str, entry: _core.View, path: str) -> None:
    if not is_plain(tensor):
        raise TypeError(
            f"{quoted(name)} is a {type(tensor).__name__}, and only plain tensors can be read from "
            "a file. Load the model, and offload it without weights."
        )
    if entry.shape != tuple(tensor.shape):
        raise ValueError(
            f"{quoted(name)} has the shape {entry.shape} in {path}, and {tuple(tensor.shape)} in "
            "the model."
        )
    if entry.dtype != from_torch(tensor.dtype):
        raise TypeError(
            f"{quoted(name)} is {dtypes.NAMES[entry.dtype]} in {path}, and {tensor.dtype} in the "
            "model. Weights stream as they are stored, so build the model in the file's type."
        )


def _check_ties(weight: Weight, stored: dict[str, _core.View], path: str) -> None:
    names = [place.name for entry in weight.entries for place in entry.places if place.is_saved]
    for one, other in itertools.pairwise(name for name in names if name in stored):
        if not _core.same_in_files(stored[one], stored[other]):
            raise ValueError(
                f"The model ties {quoted(other)} to {quoted(one)}, and they differ in {path}. "
                "Give each a parameter of its own before offload, as from_pretrained does."
            )


def sources_in(checkpoint: Path, weights: list[Weight]) -> Sources:
    """Checks a file against a model. Only tied weights that it has twice are read."""
    file = open_tensors(checkpoint)
    path, stored = shown(file.path), entries_of(file)
    found = match(entries_in(weights), stored)
    for entry, name in found.sources.items():
        _check(entry.tensor, name, stored[name], path)
    sources = {
        weight: stored[found.sources[entry]]
        for weight in weights
        for entry in weight.entries
        if entry in found.sources
    }
    lacking = entries_in(each for each in weights if each not in sources)
    extras = some_of([quoted(name) for name in found.unexpected])
    if missing := [entry for entry in lacking if entry.is_saved]:
        hint = (
            f"It has {extras}, which the model lacks." if extras else "Tie any tied weights first."
        )
        raise ValueError(f"{path} lacks {listed(missing)}. {hint}")
    if empty := [entry for entry in lacking if entry.tensor.is_meta]:
        raise ValueError(
            f"No checkpoint holds the buffer {listed(empty)}, which is on the meta device and has "
            "no values. Build the model with only its parameters there, as accelerate's "
            "init_empty_weights does."
        )
    for weight in sources:
        _check_ties(weight, stored, path)
    if extras:
        warn(f"hostlink left out {extras} of {path}, which the model lacks.")
    return sources


def _stored(source: _core.View, device: int, holding: Holding) -> _core.StoredArray:
    """A stand-in needs elements in a row and in the host's byte order, which an .npz may lack."""
    if source.is_row_major and not source.swapped:
        return _core.StoredArray(source, *holding)
    plain = to_device(Entry(source), device=device, framework="torch")
    return _core.store([describe(plain)], *holding, *usual_order(FRAMEWORK, device).stream)[0]


def _giving(entry: TensorEntry, values: torch.Tensor) -> list[Step]:
    """The steps after which the model has these values in the entry's places."""
    tensor = entry.tensor
    if isinstance(tensor, StoredTensor):
        return to_plain(tensor, values)
    if entry.role is Role.PARAMETER:
        return replacing(tensor, values)
    return [functools.partial(each.table.__setitem__, each.key, values) for each in entry.places]


def stream_from_files(
    sources: Sources, plan: Plan, holding: Holding, then: Callable[[], _Result]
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
    records: list[list[StorageRecord]] = []
    for group in plan.streamed:
        records.append([])
        for weight in group:
            stored, name = _stored(sources[weight], plan.device, holding), weight.entries[0].name
            records[-1].append(StorageRecord(stored, plan.device, Residency.STREAMED, name))
            layout = layout_of(FRAMEWORK.template(sources[weight]))
            for entry in weight.entries:
                steps += to_stand_in(entry.tensor, records[-1][-1], layout)
    start_streaming(records, plan)
    entries = entries_in([*plan.resident, *(each for group in plan.streamed for each in group)])
    old = {entry: entry.tensor.detach() for entry in entries}
    try:
        run_at_once(steps)
        keep_places(entries, Role.PARAMETER)
        return then()
    except BaseException:
        for entry in entries:
            if entry.role is Role.PARAMETER:
                run_at_once(_giving(entry, old[entry]))
        keep_places(entries, Role.PARAMETER, Role.BUFFER)
        raise
