"""What a parked model's handle tells of it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from ..._base.messages import size_text, some_of


class Stayed(NamedTuple):
    """Device memory of the parked things that the device did not get back."""

    name: str
    nbytes: int
    reason: str


@dataclass(frozen=True, repr=False)
class ParkReport:
    """What one `park` freed, and what it could not. Print it for a summary.

    Attributes:
        freed_bytes: The size of the tensors, graphs' pools and buffers that left the device.
        moved_bytes: The size of the values that were copied to the host, unpacked.
        discarded_bytes: The size of those that were dropped instead.
        held_bytes: The host memory that the values take.
        stayed: Each with its `name`, its `nbytes` and a `reason`.
    """

    __module__ = "hostlink.torch"

    freed_bytes: int
    moved_bytes: int
    discarded_bytes: int
    held_bytes: int
    stayed: tuple[Stayed, ...]

    @property
    def stayed_bytes(self) -> int:
        return sum(each.nbytes for each in self.stayed)

    def __repr__(self) -> str:
        freed, moved, discarded, held = map(
            size_text, (self.freed_bytes, self.moved_bytes, self.discarded_bytes, self.held_bytes)
        )
        lines = [f"Freed: {freed}. Moved {moved} and discarded {discarded}; the host holds {held}."]
        by_reason = defaultdict(list)
        for each in sorted(self.stayed, key=lambda each: -each.nbytes):
            by_reason[each.reason].append(each)
        for reason, group in by_reason.items():
            size, names = sum(each.nbytes for each in group), [each.name for each in group]
            lines.append(f"Stayed: {size_text(size)} of {some_of(names)}. {reason}")
        return "\n".join(lines)
