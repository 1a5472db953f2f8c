"""Which of a model's weights can stream, and in which groups."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from ... import _core
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_tensors import from_torch, inner_tensors
from .._inventory import Role, TensorEntry
from .._matching import identity_of, view_or_none
from .._residency.streamer import room_for


@dataclass(eq=False)
class Weight:
    """The parameters or buffers that have the same elements. Most often that is one tensor."""

    entries: list[TensorEntry]
    may_stream: bool

    @property
    def tensor(self) -> torch.Tensor:
        return self.entries[0].tensor


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is its elements and no more, and of a type that hostlink copies."""
    with contextlib.suppress(TypeError):
        from_torch(tensor.dtype)
        return FRAMEWORK.is_whole(tensor) and not tensor.is_nested
    return False


def _may_stream(entry: TensorEntry) -> bool:
    # A module may change its buffers, and cuDNN wants an RNN's weights side by side.
    in_usual_places = all(
        place.role is Role.PARAMETER and not isinstance(place.module, torch.nn.RNNBase)
        for place in entry.places
    )
    return in_usual_places and is_plain(entry.tensor) and entry.tensor.numel() > 0


def weights_of(entries: list[TensorEntry]) -> list[Weight]:
    """Tensors that share only some of their memory stay resident, where they go on sharing it."""
    by_elements: dict[object, Weight] = {}
    for entry in entries:
        weight = by_elements.setdefault(identity_of(entry.tensor), Weight([], True))
        weight.entries.append(entry)
        weight.may_stream &= _may_stream(entry)
    weights = list(by_elements.values())
    viewed = [(each, view) for each in weights if (view := view_or_none(each.tensor)) is not None]
    for group in _core.overlap_groups([view for _, view in viewed]):
        for index in group:
            viewed[index][0].may_stream = False
    return weights


def groups_of(weights: list[Weight]) -> list[list[Weight]]:
    """Each matrix is a group, which a module's vectors join, since one kernel often takes both."""

    def module_of(weight: Weight) -> torch.nn.Module:
        return weight.entries[0].places[0].module

    groups: list[list[Weight]] = []
    for weight in weights:
        if not weight.may_stream:
            continue
        if not (
            groups and module_of(groups[-1][0]) is module_of(weight) and weight.tensor.dim() < 2
        ):
            groups.append([])
        groups[-1].append(weight)
    return groups


def _size_of(tensor: torch.Tensor) -> int:
    inner = inner_tensors(tensor)
    return room_for(tensor.nbytes) if inner is None else sum(map(_size_of, inner))


def size_of(weights: Iterable[Weight]) -> int:
    """The device memory that they take."""
    return sum(_size_of(each.tensor) for each in weights)


def entries_in(weights: Iterable[Weight]) -> list[TensorEntry]:
    return [entry for each in weights for entry in each.entries]
