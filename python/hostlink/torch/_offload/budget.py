"""Decides which of a model's weights stay on the device."""

from typing import NamedTuple

from ... import _core
from ..._arrays.torch_gpu import GPU
from ..._base.error import Error
from ..._base.messages import size_text
from .._inventory import listed
from .._residency.record import record_of
from .weights import Weight, entries_in, groups_of, size_of


class Plan(NamedTuple):
    """`streamed` has the groups in the order in which the model is expected to use them."""

    streamed: list[list[Weight]]
    resident: list[Weight]
    buffer_bytes: int
    device: int


def plan_for(weights: list[Weight], budget: int | None, device: int) -> Plan:
    groups, fixed = groups_of(weights), [each for each in weights if not each.may_stream]
    sizes, fixed_bytes = [size_of(group) for group in groups], size_of(fixed)
    least, total = fixed_bytes + max(sizes, default=0), fixed_bytes + sum(sizes)
    in_memory = [each for each in weights if not (each.tensor.is_meta or record_of(each.tensor))]
    there = [each for each in in_memory if GPU.device_of(each.tensor) == device]
    room = GPU.free_bytes(device) + size_of(there)
    if budget is None:
        budget = max(least, room * _core.budget_percent // 100)
    if budget < least:
        largest = entries_in(max(groups, key=size_of, default=[]))[:1]
        causes = [f"the largest weight, {listed(largest)}"] if groups else []
        causes += (
            [f"what cannot stream, such as {listed(entries_in(fixed))}"] if fixed_bytes else []
        )
        raise ValueError(
            f"device_budget is {budget} bytes, and the least that would do is {least} bytes "
            f"({size_text(least)}), for {' and for '.join(causes) or 'nothing'}."
        )
    budget = min(budget, total)
    if budget > room:
        raise Error(
            f"The weights would take {size_text(budget)} of device {device}, which has room for "
            f"{size_text(room)}. The least device_budget that would do is {size_text(least)}.",
            "out_of_device_memory",
        )
    stays, buffer_bytes = _core.plan_residency(sizes, budget - fixed_bytes)
    streamed = [group for group, resident in zip(groups, stays, strict=True) if not resident]
    moving = {each for group in streamed for each in group}
    return Plan(streamed, [each for each in weights if each not in moving], buffer_bytes, device)
