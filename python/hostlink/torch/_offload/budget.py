"""Decides which of a model's weights stay on the device."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from torch import nn

from ... import _core
from ..._arrays.torch_gpu import GPU
from ..._base.error import Error
from ..._base.messages import size_text
from .._inventory import Role, listed
from .weights import Weight, device_of, entries_in, groups_of, is_expert, size_of

Group = list[Weight]

_LEAST_KEPT_SHARE = 0.9
"""A model keeps its resident weights while they and the buffer have this share of a new plan's."""
_EXPERTS_IN_BUFFER, _BUFFER_SHARE = 3, 8
"""The buffer has room for so many weights of experts, if that takes one part in so many of what
the cache could have: long prompts that overlap the link, against the cache's hits."""


class Plan(NamedTuple):
    """`streamed` has the groups in the order in which the model is expected to use them."""

    streamed: list[Group]
    resident: list[Weight]
    buffer_bytes: int
    cache_bytes: int
    device: int

    @property
    def streamed_weights(self) -> list[Weight]:
        return [each for group in self.streamed for each in group]


def _largest(groups: Sequence[Group]) -> int:
    return max(map(size_of, groups), default=0)


def least_budget(weights: list[Weight]) -> int:
    return size_of(each for each in weights if each.obstacle) + _largest(groups_of(weights))


def default_share(room: int) -> int:
    """The part of a device's room that weights get if no budget is given."""
    return room * _core.budget_percent // 100


def checked_budget(weights: list[Weight], budget: int | None, device: int) -> int:
    """The budget that was given, or the default one, if the weights can run within it."""
    least = least_budget(weights)
    in_memory = [each for each in weights if not (each.tensor.is_meta or each.record)]
    room = GPU.free_bytes(device) + size_of(each for each in in_memory if device_of(each) == device)
    if budget is None:
        budget = max(least, default_share(room))
    if budget < least:
        groups, fixed = groups_of(weights), [each for each in weights if each.obstacle]
        largest = entries_in(max(groups, key=size_of, default=[]))[:1]
        causes = [f"the largest weight, {listed(largest)}"] if groups else []
        if size_of(fixed):
            causes.append(f"what cannot stream, such as {listed(entries_in(fixed))}")
        raise ValueError(
            f"device_budget is {budget} bytes, and the least that would do is {least} bytes "
            f"({size_text(least)}), for {' and for '.join(causes) or 'nothing'}."
        )
    if (taken := min(budget, size_of(weights))) > room:
        raise Error(
            f"The weights would take {size_text(taken)} of device {device}, which has room for "
            f"{size_text(room)}. The least device_budget that would do is {size_text(least)}.",
            "out_of_device_memory",
        )
    return budget


def _is_trained(weight: Weight) -> bool:
    return any(entry.tensor.requires_grad for entry in weight.entries)


def _is_costly_to_stream(weight: Weight) -> bool:
    """A module may write its buffers, and an RNN needs a copy of all its weights side by side."""
    places = (place for entry in weight.entries for place in entry.places)
    return any(at.role is Role.BUFFER or isinstance(at.module, nn.RNNBase) for at in places)


def _split(groups: list[Group], test: Callable[[Weight], bool]) -> tuple[list[Group], list[Group]]:
    chosen = [any(map(test, group)) for group in groups]
    pairs = list(zip(groups, chosen, strict=True))
    return [each for each, yes in pairs if yes], [each for each, yes in pairs if not yes]


def _spread(groups: list[Group], room: int) -> tuple[list[Group], int]:
    """The groups that stay within that room, and the buffer that it leaves for the others."""
    stays, buffer_bytes = _core.plan_residency([size_of(each) for each in groups], room)
    return [each for each, yes in zip(groups, stays, strict=True) if yes], buffer_bytes


def _total(groups: Sequence[Group]) -> int:
    return sum(map(size_of, groups))


def _leaving_a_buffer(kept: list[Group], groups: list[Group], room: int) -> list[Group]:
    """As many of `kept` as leave room for the largest of the other groups."""
    staying = set(map(id, kept))
    needed, size = _largest([each for each in groups if id(each) not in staying]), _total(kept)
    while size + needed > room:
        leaving = size_of(kept.pop())
        needed, size = max(needed, leaving), size - leaving
    return kept


def _busiest_first(groups: list[Group], room: int, busiest: Collection[nn.Module]) -> list[Group]:
    busy, rest = _split(groups, lambda weight: weight.module in busiest)
    kept, buffer_bytes = _spread(groups, room)
    if not (busy and rest and buffer_bytes):
        return kept
    if _total(busy) + buffer_bytes <= room:
        return busy + _spread(rest, room - _total(busy))[0]
    return _leaving_a_buffer(_spread(busy, room)[0], groups, room)


def _dense_first(groups: list[Group], room: int, busiest: Collection[nn.Module]) -> list[Group]:
    """A routed weight moves least for its size, but some call may need it whole in the buffer."""
    routed, dense = _split(groups, lambda weight: weight.is_routed)
    if not routed or _total(groups) <= room:
        return _busiest_first(groups, room, busiest)
    if (window := _largest(routed)) + _total(dense) <= room:
        has_experts = any(is_expert(group[0]) for group in routed)
        return dense + ([] if has_experts else _spread(routed, room - _total(dense))[0])
    # The window and the buffer that the dense weights need are the same memory.
    beside = max(room - window, _largest(dense))
    shared = min(window, _spread(dense, beside)[1])
    kept = _busiest_first(dense, max(room - window + shared, beside), busiest)
    return _leaving_a_buffer(kept, groups, room)


def _resident_among(groups: list[Group], room: int, busiest: Collection[nn.Module]) -> list[Group]:
    resident: list[Group] = []
    for comes_first in (_is_trained, _is_costly_to_stream):
        first, rest = _split(groups, comes_first)
        if _total(first) + _largest(rest) <= room:
            resident, groups, room = resident + first, rest, room - _total(first)
    return resident + _dense_first(groups, room, busiest)


def _cache_within(streamed: list[Group], room: int) -> int:
    """What the buffer leaves. A kernel may take all of one module's experts at once."""
    experts = [group for group in streamed if is_expert(group[0])]
    if not (experts and all(group[0].is_routed for group in streamed)):
        return 0
    by_module = Counter[nn.Module]()
    for group in experts:
        by_module[group[0].module] += size_of(group)
    ample = min(_EXPERTS_IN_BUFFER * _largest(experts), room // _BUFFER_SHARE)
    return max(0, room - max(ample, _largest(streamed), *by_module.values()))


def _plan_keeping(weights: list[Weight], kept: list[Group], budget: int, device: int) -> Plan:
    staying = {each for group in kept for each in group}
    resident = [each for each in weights if each.obstacle or each in staying]
    streamed = [group for group in groups_of(weights) if group[0] not in staying]
    cache_bytes = _cache_within(streamed, room := budget - size_of(resident))
    return Plan(streamed, resident, room - cache_bytes, cache_bytes, device)


def plan_for(
    weights: list[Weight], budget: int, device: int, busiest: Collection[nn.Module]
) -> Plan:
    """`busiest` are the modules that run most often, whose weights get the budget first."""
    budget = min(max(budget, least_budget(weights)), size_of(weights))
    room = budget - size_of(each for each in weights if each.obstacle)
    return _plan_keeping(
        weights, _resident_among(groups_of(weights), room, busiest), budget, device
    )


def with_fewest_moves(plan: Plan, weights: list[Weight]) -> Plan:
    """The weights where they are now, if that is about as good as the plan."""
    budget = plan.buffer_bytes + plan.cache_bytes + size_of(plan.resident)
    there = [group for group in groups_of(weights) if not any(each.record for each in group)]
    now = _plan_keeping(weights, there, budget, plan.device)
    arriving = set(plan.resident).difference(now.resident)
    is_as_good = (
        now.buffer_bytes >= max(_LEAST_KEPT_SHARE * plan.buffer_bytes, _largest(now.streamed))
        and now.cache_bytes >= _LEAST_KEPT_SHARE * plan.cache_bytes
        and size_of(now.resident) >= _LEAST_KEPT_SHARE * size_of(plan.resident)
        and not (
            any(map(_is_trained, arriving)) and not all(map(_is_trained, plan.streamed_weights))
        )
    )
    return now if is_as_good and plan.streamed else plan
