"""Where things lie in a device's memory: the allocator's segments, and ranges of addresses."""

import bisect
from collections.abc import Iterable

from ... import _core
from ..._arrays.torch_gpu import GPU, Segment
from .._compat.memory import DEFAULT_POOL, PoolId
from .._residency.parking import is_parked_at

Range = tuple[int, int]
"""The first address, and the one after the last."""


def without(whole: Range, holes: Iterable[Range]) -> list[Range]:
    """The parts of a range that no hole covers."""
    (start, end), parts = whole, []
    for first, after in sorted(holes):
        if start < first and start < end:
            parts.append((start, min(first, end)))
        start = max(start, after)
    return [*parts, (start, end)] if start < end else parts


class Ranges:
    """Ranges that do not overlap."""

    def __init__(self, ranges: Iterable[Range]) -> None:
        self.sorted = sorted(ranges)
        self._ends = [end for _, end in self.sorted]

    def index_of(self, address: int) -> int | None:
        at = bisect.bisect_right(self._ends, address)
        return at if at < len(self.sorted) and self.sorted[at][0] <= address else None

    def bytes_within(self, start: int, end: int) -> int:
        total, at = 0, bisect.bisect_right(self._ends, start)
        while at < len(self.sorted) and self.sorted[at][0] < end:
            total += min(end, self.sorted[at][1]) - max(start, self.sorted[at][0])
            at += 1
        return total


class Layout:
    """A device's segments at one moment."""

    def __init__(self, device: int) -> None:
        self.device, self.segments = device, sorted(GPU.segments(device))
        self._ranges = Ranges((each.start, each.end) for each in self.segments)

    def pool_at(self, address: int) -> PoolId:
        at = self._ranges.index_of(address)
        return DEFAULT_POOL if at is None else self.segments[at].pool

    def segments_of(self, pool: PoolId) -> list[Segment]:
        return [each for each in self.segments if each.pool == pool]

    def occupied(self) -> Ranges:
        """The addresses that have memory."""
        stable = {start: mapped for start, _, mapped in _core.stable_ranges(self.device)}
        runs = (stable.get(each.start, [(each.start, each.end)]) for each in self.segments)
        return Ranges(run for each in runs for run in each)


def vacant_parts(segments: Iterable[Segment]) -> list[Range]:
    """The parts that only parked storages use, of each segment that has one.

    Give no segment of a pool that is still allocated in, whose free blocks need their memory.
    """
    parts = []
    for segment in segments:
        in_use = [(each.start, each.end) for each in segment.blocks if not is_parked_at(each.start)]
        if len(in_use) < len(segment.blocks):
            parts += without((segment.start, segment.end), in_use)
    return parts
