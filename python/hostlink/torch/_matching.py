"""Matches the names in a file with a model's parameters and buffers."""

from collections.abc import Collection
from typing import NamedTuple

import torch

from .. import _core
from .._arrays.stored import elements_of
from .._arrays.torch import FRAMEWORK
from .._arrays.torch_tensors import axis_order, describe
from ._inventory import TensorEntry


def entries_of(file: _core.TensorFile) -> dict[str, _core.View]:
    found = {name: file.find(name.encode()) for name in file.names()}
    return {name: entry for name, entry in found.items() if entry is not None}


def view_or_none(tensor: torch.Tensor) -> _core.View | None:
    """None unless it is a plain tensor with values, in memory or in the store."""
    if not FRAMEWORK.is_whole(tensor) or not (tensor.is_cpu or tensor.is_cuda):
        return None
    try:
        return describe(tensor)
    except (TypeError, ValueError):
        return None


def identity_of(tensor: torch.Tensor) -> object:
    """What tied tensors have in common."""
    view = view_or_none(tensor)
    return elements_of(view) if view is not None and view.size else id(tensor)


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.detach().permute(axis_order(tensor)).is_contiguous()


class Match(NamedTuple):
    """Which of a file's tensors each weight takes.

    Attributes:
        sources: The name in the file for each weight that has one. Of tied names the last counts,
            as it does for `load_state_dict`.
        missing: The saved weights that the file lacks, and that loading no other weight fills.
        unexpected: The names that no weight takes.
    """

    sources: dict[TensorEntry, str]
    missing: list[TensorEntry]
    unexpected: list[str]


def match(weights: list[TensorEntry], names: Collection[str]) -> Match:
    sources, taken = {}, set()
    for entry in weights:
        for place in entry.places:
            if place.name in names and (place.is_saved or entry.tensor.is_meta):
                sources[entry] = place.name
                taken.add(place.name)
    lacking = [entry for entry in weights if entry.is_saved and entry not in sources]
    filled = _filled_by(list(sources), lacking) if lacking else set()
    missing = [entry for entry in lacking if entry not in filled]
    return Match(sources, missing, [name for name in names if name not in taken])


def _filled_by(loaded: list[TensorEntry], others: list[TensorEntry]) -> set[TensorEntry]:
    """Those of `others` whose every byte belongs to one of `loaded`."""
    views = {entry: view_or_none(entry.tensor) for entry in (*loaded, *others)}
    described = [(entry, view) for entry, view in views.items() if view is not None]
    is_loaded, filled = set(loaded).__contains__, set()
    for group in _core.overlap_groups([view for _, view in described]):
        members = [described[index] for index in group]
        wholes = [(entry.tensor, view) for entry, view in members if is_loaded(entry)]
        for entry, view in members:
            if not is_loaded(entry) and any(_covers(*whole, view) for whole in wholes):
                filled.add(entry)
    return filled


def _covers(whole: torch.Tensor, whole_view: _core.View, part: _core.View) -> bool:
    if elements_of(whole_view) == elements_of(part):
        return True
    last = sum((size - 1) * stride for size, stride in zip(part.shape, part.strides, strict=True))
    begin, end = whole_view.address, whole_view.address + whole_view.nbytes
    return is_dense(whole) and begin <= part.address and part.address + last < end
