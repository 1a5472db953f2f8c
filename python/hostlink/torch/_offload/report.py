"""What an offloaded model's handle tells of it."""

from dataclasses import dataclass, field

from ... import _core
from ..._base.messages import quoted, size_text, some_of
from .._residency.streamer import WeightStreamer
from .moves import records_in
from .weights import Weight, entries_in, is_in_file, size_of

_LIMITS = (None, "link", "compute")
_LARGER_BUDGETS = (1.25, 1.5, 2)


@dataclass(frozen=True, repr=False)
class OffloadReport:
    """Where an offloaded model's weights are, and what limits its speed. Print it for a summary.

    Attributes:
        resident: The names of the parameters and buffers that stay on the device.
        streamed: The names of those that are fetched for each use, wholly or in part.
        buffer_bytes: The device memory that those pass through.
        held_bytes: The host memory that they take, which is 0 if they come from a file.
        pinned_bytes: How much of that memory is pinned.
        moved_bytes: The size of the weights that have been streamed so far, unpacked.
        late_fetches: How often a weight had not been sent ahead of its use.
        stalled_seconds: How long the GPU has stood waiting for weights.
        limit: "link" if most of the last pass's bytes were waited for, and otherwise "compute".
            None until the GPU has used a streamed weight.
        file_bytes: How much of `streamed_bytes` comes straight from files.
        cannot_stream: Why, for each name in `resident` that no budget would stream.
        cache_bytes: The device memory in which experts are kept.
        expert_hit_rate: The share of the experts' bytes that calls have found there. Calls that
            stream whole layers do not count. None until a call has asked for an expert.
        hit_rate_by_budget: Estimates of that share for recent calls, with larger budgets in bytes.
    """

    __module__ = "hostlink.torch"

    resident: tuple[str, ...]
    streamed: tuple[str, ...]
    resident_bytes: int
    streamed_bytes: int
    buffer_bytes: int
    held_bytes: int
    pinned_bytes: int
    moved_bytes: int = 0
    late_fetches: int = 0
    stalled_seconds: float = 0
    limit: str | None = None
    file_bytes: int = 0
    cannot_stream: dict[str, str] = field(default_factory=dict, hash=False)
    cache_bytes: int = 0
    expert_hit_rate: float | None = None
    hit_rate_by_budget: dict[int, float] = field(default_factory=dict, hash=False)

    def __repr__(self) -> str:
        lines = [f"Resident: {len(self.resident)} tensors, {size_text(self.resident_bytes)}."]
        if self.streamed:
            source = f"{size_text(self.held_bytes)} of host memory" if self.held_bytes else "a file"
            if self.held_bytes and self.file_bytes:
                source += f" and, for {size_text(self.file_bytes)}, from files,"
            lines.append(
                f"Streamed: {len(self.streamed)} tensors, {size_text(self.streamed_bytes)}, from "
                f"{source} through a buffer of {size_text(self.buffer_bytes)}."
            )
        if self.limit is not None:
            lines.append(
                f"Limit: {self.limit}. The GPU has waited {self.stalled_seconds:.2f} s for "
                f"{size_text(self.moved_bytes)}."
            )
        if self.expert_hit_rate is not None:
            larger = [
                f"{at:.0%} with {size_text(to)}" for to, at in self.hit_rate_by_budget.items()
            ]
            lines.append(
                f"Experts: {self.expert_hit_rate:.0%} were in a cache of "
                f"{size_text(self.cache_bytes)}."
                + (f" Larger budgets would give about {', '.join(larger)}." if larger else "")
            )
        for reason in dict.fromkeys(self.cannot_stream.values()):
            names = [quoted(name) for name, each in self.cannot_stream.items() if each == reason]
            lines.append(f"Cannot stream: {some_of(names)}. {reason}")
        return "\n".join(lines)


def _hit_rates(weights: list[Weight], streamers: set[WeightStreamer]) -> dict[int, float]:
    """A larger budget first makes the dense weights resident. One for the whole model hits all."""
    (streamer, *others) = streamers
    if others or (running := streamer.running) is None or running.cache is None:
        return {}
    dense = size_of(each for each in weights if not (each.record and each.is_routed))
    resident = size_of(each for each in weights if not each.record)
    budget = resident + streamer.buffer_bytes + streamer.cache_bytes
    rates: dict[int, float] = {}
    for larger in (int(budget * each) for each in _LARGER_BUDGETS):
        if larger >= size_of(weights):
            return rates | {size_of(weights): 1.0}
        rates[larger] = running.cache.hit_rate_with(max(0, larger - dense - streamer.buffer_bytes))
    return rates


def report_on(weights: list[Weight]) -> OffloadReport:
    streamed = [each for each in weights if each.record]
    resident = [each for each in weights if not each.record]
    names = dict.fromkeys(entry.name for entry in entries_in(streamed))
    records = records_in(streamed)
    streamers = {each.streamer for each in records if each.streamer is not None}
    runnings = [running for each in streamers if (running := each.running)]
    counts = [each.streamer.report() for each in runnings]
    of_rows = [each.cache.report() for each in runnings if each.cache is not None]
    wanted_bytes, hit_bytes, row_bytes = (sum(each[at] for each in of_rows) for at in range(3))
    held_bytes, pinned_bytes = _core.usage_of([each.stored for each in records])
    limits = [limit for *_, limit in counts if limit]
    return OffloadReport(
        resident=tuple(entry.name for entry in entries_in(resident) if entry.name not in names),
        streamed=tuple(names),
        resident_bytes=size_of(resident),
        streamed_bytes=size_of(streamed),
        buffer_bytes=sum(each.buffer_bytes for each in streamers),
        held_bytes=held_bytes,
        pinned_bytes=pinned_bytes,
        moved_bytes=sum(each[0] for each in counts) + row_bytes,
        late_fetches=sum(each[1] for each in counts),
        stalled_seconds=sum(each[2] for each in counts),
        limit=_LIMITS[min(limits, default=0)],
        file_bytes=size_of(filter(is_in_file, streamed)),
        cannot_stream={
            entry.name: each.obstacle
            for each in resident
            for entry in each.entries
            if each.obstacle and not each.is_companion
        },
        cache_bytes=sum(each.cache_bytes for each in streamers),
        expert_hit_rate=hit_bytes / wanted_bytes if wanted_bytes else None,
        hit_rate_by_budget=_hit_rates(weights, streamers) if wanted_bytes else {},
    )
