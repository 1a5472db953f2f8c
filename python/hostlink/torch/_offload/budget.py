"""Decides which of a model's weights stay on the device."""

from typing import Any, NamedTuple

from ... import _core
from ..._arrays.torch import FRAMEWORK
from ..._base.error import Error
from ..._files.saving import parse_bytes
from .slots import Slot, groups_of, listed, size_of


class Layout(NamedTuple):
    streamed: list[list[Slot]]
    resident: list[Slot]
    buffer_bytes: int


def size_text(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def parse_budget(budget: Any) -> int | None:
    return None if budget is None else parse_bytes(budget, "device_budget")


def layout_for(slots: list[Slot], budget: int | None, device: int) -> Layout:
    groups, fixed = groups_of(slots), [slot for slot in slots if not slot.may_stream]
    sizes, fixed_bytes = [size_of(group) for group in groups], size_of(fixed)
    least, total = fixed_bytes + max(sizes, default=0), fixed_bytes + sum(sizes)
    there = [s for s in slots if not s.tensor.is_meta and FRAMEWORK.device_of(s.tensor) == device]
    room = FRAMEWORK.free_bytes(device) + size_of(there)
    if budget is None:
        budget = max(least, room * _core.budget_percent // 100)
    if budget < least:
        causes = [f"the largest weight, {listed(max(groups, key=size_of)[:1])}"] if groups else []
        causes += [f"what cannot stream, such as {listed(fixed)}"] if fixed_bytes else []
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
    moving = {slot for group in streamed for slot in group}
    return Layout(streamed, [slot for slot in slots if slot not in moving], buffer_bytes)
