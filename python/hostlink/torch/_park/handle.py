"""The handle of what is parked, and resuming."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from ... import _core
from ..._arrays import torch_graphs, torch_pools
from ..._arrays.torch_graphs import GraphPool
from ..._base.background import drop_in_background
from .._compat.tensors import without_torch_function
from .._residency import parking
from .._residency.guards import Owner, Source, allow_calls
from .._residency.parking import Held
from .._residency.record import refuse_capture
from .._residency.steps import setting
from .graph_pools import by_pool
from .layout import Layout, vacant_parts
from .report import ParkReport


@dataclass(eq=False)
class ParkedPool:
    """A graphs' pool, with the storages in it. Any graph that needs the pool calls this."""

    pool: "weakref.ref[GraphPool]"
    parts: list[Held]
    inner: list[Held]
    keep: bool

    def __call__(self) -> None:
        refuse_capture("parked or resumed")
        resume_all([], [self], self.keep)


@dataclass(eq=False)
class LeavingPool:
    """Has a graph on another thread wait for the park that is taking its pool."""

    pool: "weakref.ref[GraphPool]"

    def __call__(self) -> None:
        torch_pools.alone(self._withdraw)

    def _withdraw(self) -> None:
        if (pool := self.pool()) is not None and pool.parked is self:  # That park has failed.
            pool.parked = None


def unmap_vacant(layout: Layout) -> None:
    """Gives the device the stable memory that only parked storages and parked pools use."""
    pools = {each.id: each for each in by_pool(torch_graphs.graphs_on(layout.device))}
    stable = (each for each in layout.segments if each.pool not in pools)
    parts = vacant_parts(each for each in stable if _core.is_stable(each.start))
    for pool in pools.values():
        if isinstance(pool.parked, ParkedPool):
            parts += [each.record.range for each in pool.parked.parts]
    _core.unmap_stable(parts)


def _pools_for(held: Sequence[Held]) -> list[ParkedPool]:
    """The parked pools that hold any of these storages, or that a graph needs together with one."""
    records, found = {each.record for each in held}, []
    absences = {each.absence for each in records}
    for device in {each.device for each in records}:
        graphs = torch_graphs.graphs_on(device)
        waiting = [each for each in graphs if not absences.isdisjoint(each.absences)]
        needed = {absence for each in waiting for absence in each.absences}
        for pool in by_pool(graphs):
            if isinstance(parked := pool.parked, ParkedPool) and (
                any(each.record in records for each in parked.inner)
                or any(each.pool is pool for each in waiting)
                or any(each.record.absence in needed for each in parked.parts)
            ):
                found.append(parked)
    return found


def resume_all(held: Sequence[Held], pools: Sequence[ParkedPool], keep: bool) -> None:
    """Resumes storages and pools, and the pools that the storages need. All or nothing."""
    torch_pools.alone(lambda: _resume(held, pools, keep))


def _resume(held: Sequence[Held], pools: Sequence[ParkedPool], keep: bool) -> None:
    # Another handle may have resumed some, whose values have moved on since.
    held = [each for each in held if not each.record.is_resident]
    # The memory of a pool whose graphs have gone may be another's by now.
    alive = {each: pool for each in [*pools, *_pools_for(held)] if (pool := each.pool())}
    alive = {each: pool for each, pool in alive.items() if pool.parked is each}
    inner = [each for pool in alive for each in pool.inner]
    within = {each.record for each in inner}
    own = [
        each
        for each in held
        if each.record not in within
        and (each.record.source is not Source.POOL or each.storage.resizable())
    ]
    own += [each for pool in alive for each in pool.parts]
    if not (devices := {each.record.device for each in own}):
        return

    def refill() -> None:
        try:
            steps = [setting(pool, "parked", None) for pool in alive.values()]
            parking.refill(own, inner, keep, steps)
        except BaseException:
            with parking.ignoring_a_dead_context():
                for device in devices:
                    unmap_vacant(Layout(device))
            raise

    with without_torch_function():
        _core.beside_captures(min(devices), refill)


class Parked:
    """What `park` has taken off the GPU. As a context manager, it resumes when the block ends.

    Dropping it resumes nothing and loses nothing: the values live as long as their tensors, and
    parking those again gives another handle.
    """

    __module__ = "hostlink.torch"

    def __init__(
        self, held: list[Held], owners: list[Owner], keep: bool, nbytes: int, report: ParkReport
    ) -> None:
        self._held, self._owners, self._keep = held, owners, keep
        self._nbytes, self._report = nbytes, report

    @property
    def nbytes(self) -> int:
        """The device memory that the parked tensors had."""
        return self._nbytes

    @property
    def held_bytes(self) -> int:
        """The host memory that they take while they are parked."""
        return self._report.held_bytes

    def report(self) -> ParkReport:
        """What this park freed, and what stayed on the GPU and why."""
        return self._report

    def resume(self, *, unchanged: bool | None = None) -> None:
        """Brings the same tensors back, and returns when they have their values.

        A second call does nothing.

        Args:
            unchanged: Whether to keep the host's copy for the next park. None is as `park` was
                told.

        Raises:
            torch.OutOfMemoryError: The GPU has no room. Everything is still parked, as it is after
                Ctrl-C, and the call can be made again.
        """
        _core.enter()
        refuse_capture("parked or resumed")
        resume_all(self._held, [], self._keep if unchanged is None else bool(unchanged))
        allow_calls(self._owners)
        stored = [each.record.stored for each in self._held]
        self._held, self._owners = [], []
        held_bytes, pinned_bytes = _core.usage_of(stored)
        if not pinned_bytes:  # Unpinning stalls other threads' CUDA calls.
            drop_in_background(stored, held_bytes)

    def __enter__(self) -> "Parked":
        return self

    def __exit__(self, *exception: object) -> None:
        self.resume()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A parked model lives in this process alone. Resume it, and save it.")
