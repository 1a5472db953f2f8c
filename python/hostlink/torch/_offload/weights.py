"""Which of a model's tensors can stream, and in which groups."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import nn

from ... import _core
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import PLAIN, from_torch, inner_tensors, is_wrapper
from .._compat import tensors
from .._inventory import Inventory, Role, TensorEntry, is_over_a_storage, parts_of
from .._matching import identity_of, view_or_none
from .._residency.gradients import SMALL_BYTES
from .._residency.guards import refuse_parked
from .._residency.module_calls import is_parked
from .._residency.record import StorageRecord
from .._residency.stored_tensor import StoredTensor
from .._residency.strays import has_other_tensors
from .._residency.streamer import Routing, room_for
from .experts import fused_routing, is_table, within_experts

_MINOR_SHARE = 64
"""A matrix that is this many times smaller than the one before it is taken for its scales."""


@dataclass(eq=False)
class Weight:
    """Tensors that have the same elements. Most often that is one parameter or buffer.

    Attributes:
        entries: The parameters and buffers that those tensors are, or are a part of.
        obstacle: Why it cannot stream, if it cannot.
        is_companion: Whether it only serves another part, as scales do.
        routing: Set if a use may need only some of its rows.
        is_routed: Whether every use is expected to, unlike those of a table that is tied.
    """

    tensors: list[torch.Tensor] = field(default_factory=list)
    entries: list[TensorEntry] = field(default_factory=list)
    obstacle: str | None = None
    is_companion: bool = True
    routing: Routing | None = None
    is_routed: bool = False

    @property
    def tensor(self) -> torch.Tensor:
        return self.tensors[0]

    @property
    def name(self) -> str:
        return self.entries[0].name

    @property
    def module(self) -> nn.Module:
        return self.entries[0].places[0].module

    @property
    def record(self) -> StorageRecord | None:
        """None unless its values are in the store."""
        return self.tensor.record if isinstance(self.tensor, StoredTensor) else None

    def add(self, tensor: torch.Tensor) -> None:
        if not any(each is tensor for each in self.tensors):
            self.tensors.append(tensor)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is of no class that a library has made."""
    return type(tensor) in PLAIN or (
        isinstance(tensor, StoredTensor) and not getattr(tensor, "plain_class", None)
    )


def _elements_of(tensor: torch.Tensor) -> torch.Tensor:
    """A subclass of `Parameter` as a plain tensor."""
    is_subclass = issubclass(type(tensor), nn.Parameter) and is_over_a_storage(type(tensor))
    return tensor.detach() if is_subclass and type(tensor) not in PLAIN else tensor


def _obstacle_in(part: torch.Tensor) -> str | None:
    if part.layout is not torch.strided or part.is_nested:
        return "It is sparse or nested."
    if is_parked(part):
        return None
    if type(part) not in PLAIN and not isinstance(part, StoredTensor):
        is_parameter = issubclass(type(part), nn.Parameter) and is_over_a_storage(type(part))
        with tensors.with_torch_function():
            if not is_parameter or type(part.detach()) is not torch.Tensor:
                return (
                    f"Its class, {type(part).__name__}, runs its own code on the weight's memory."
                )
    with contextlib.suppress(TypeError):
        from_torch(part.dtype)
        return None if part.numel() else "It is empty."
    return f"hostlink does not copy {part.dtype}."


def _parts_of(whole: torch.Tensor) -> list[torch.Tensor]:
    """Those in the weight's own place. A DTensor is one part, since FSDP works on its memory."""
    if is_wrapper(whole) and (whole.is_nested or hasattr(whole, "device_mesh")):
        return [whole]
    parts = parts_of(whole)
    return parts if is_wrapper(whole) else [at for at in parts if at.device == whole.device]


def _weights_in(inventory: Inventory) -> dict[object, Weight]:
    by_elements: dict[object, Weight] = {}
    for entry in inventory.weights:
        parts = _parts_of(entry.tensor)
        largest = max(parts, key=_size_of, default=None)
        for part in parts:
            weight = by_elements.setdefault(identity_of(_elements_of(part)), Weight())
            weight.add(part)
            weight.entries += [entry] * (entry not in weight.entries)
            weight.obstacle = weight.obstacle or _obstacle_in(part)
            weight.is_companion &= part is not largest
    return by_elements


def _note_routings(weights: list[Weight], in_experts: set[nn.Module]) -> None:
    """Small weights beside large ones cost more as rows than they take as residents."""
    largest: dict[nn.Module, int] = {}
    for each in weights:
        largest[each.module] = max(largest.get(each.module, 0), size_of([each]))
    largest_of_all = max(largest.values(), default=0)
    for each in weights:
        tensor, places = each.tensor, [at for entry in each.entries for at in entry.places]
        size = size_of([each]) * _MINOR_SHARE
        if any(map(is_table, places)) and tensor.dim() == 2 and tensor.is_contiguous():
            each.routing = Routing(tensor.shape[0], keep=False)
            is_plain_table = all(map(is_table, places)) and is_plain(each.entries[0].tensor)
            each.is_routed = is_plain_table and size > largest_of_all
        elif size > largest[each.module]:
            each.routing = fused_routing(places[0], tensor)
            if not each.routing and each.module in in_experts:
                is_vector = tensor.dim() < 2 and not each.is_companion
                each.routing = None if is_vector else Routing(1, keep=True)
            each.is_routed = each.routing is not None


def weights_of(inventory: Inventory) -> list[Weight]:
    """Tensors that share only some of their memory stay resident, where they go on sharing it."""
    with tensors.without_torch_function():
        by_elements = _weights_in(inventory)
        for entry in inventory.tensors:  # A module may keep an alias of its weight.
            if entry.role is Role.ATTRIBUTE and is_plain(entry.tensor):
                by_elements.get(identity_of(entry.tensor), Weight()).add(entry.tensor)
        weights = list(by_elements.values())
        views = {each: view_or_none(_elements_of(each.tensor)) for each in weights}
        viewed = [(each, view) for each, view in views.items() if view and not each.record]
        for group in _core.overlap_groups([view for _, view in viewed]):
            for index in group:
                viewed[index][0].obstacle = "It shares a part of its memory with another weight."
        for each in weights:
            is_buffer = any(entry.role is Role.BUFFER for entry in each.entries)
            if (is_buffer or each.is_companion) and size_of([each]) < SMALL_BYTES:
                small = f"Buffers and scales of less than {SMALL_BYTES >> 10} KiB stay resident."
                each.obstacle = each.obstacle or small
        streamable = [each for each in weights if not each.obstacle]
        _note_routings(streamable, within_experts(inventory.modules))
    return weights


def weights_in(model: nn.Module) -> list[Weight]:
    """Refuses a model that is parked."""
    inventory = Inventory(model, with_data=True)
    if any(is_parked(entry.tensor) for entry in inventory.weights):
        refuse_parked("model")
    return weights_of(inventory)


def _joins(weight: Weight, group: list[Weight]) -> bool:
    if weight.module is not group[0].module or weight.is_routed != group[0].is_routed:
        return False
    is_part = weight.is_companion or weight.entries == group[-1].entries
    is_minor = weight.tensor.dim() < 2 or size_of([weight]) * _MINOR_SHARE <= size_of(group)
    return is_part or is_minor or isinstance(weight.module, nn.RNNBase)


def groups_of(weights: Iterable[Weight]) -> list[list[Weight]]:
    """Each matrix is a group, which a module's vectors and scales join, since one kernel often
    takes them all. An RNN is one group. What is routed and what is not are never in one.
    """
    groups: list[list[Weight]] = []
    for weight in weights:
        if weight.obstacle:
            continue
        if not (groups and _joins(weight, groups[-1])):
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
    return list(dict.fromkeys(entry for each in weights for entry in each.entries))


def device_of(weight: Weight) -> int:
    return GPU.device_of(weight.tensor)


def is_expert(weight: Weight) -> bool:
    return weight.routing is not None and weight.routing.keep


def is_in_file(weight: Weight) -> bool:
    return weight.record is not None and not _core.usage_of([weight.record.stored])[0]


def is_held(weight: Weight) -> bool:
    """Whether its values are in the store's host memory."""
    return weight.record is not None and not is_in_file(weight)


def hold_on(weight: Weight) -> str | None:
    """What keeps a resident weight from going to the store now, though it could stream."""
    if weight.record is not None:
        return None
    if any(each.is_leaf and each.grad is not None for each in weight.tensors):
        return "It has a gradient."
    is_flattened = isinstance(weight.module, nn.RNNBase)
    if not is_flattened and has_other_tensors(*weight.tensors):
        return "Another tensor shares its memory."
    return None
