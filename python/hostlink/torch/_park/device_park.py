"""One device's share of a park: what leaves it, what that means for graphs, and what stays."""

import functools
import weakref
from collections.abc import Sequence, Set

from ... import _core
from ..._arrays import torch_graphs
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_graphs import GraphPool
from .._compat.memory import DEFAULT_POOL
from .._compat.tensors import Step
from .._inventory import StorageEntry
from .._residency import parking
from .._residency.guards import ParkedRecord
from .._residency.parking import Held, Holding, Update
from .._residency.steps import setting
from . import graph_pools
from .graph_pools import PoolPlan
from .handle import LeavingPool, ParkedPool, unmap_vacant
from .layout import Layout
from .report import Stayed


class DevicePark:
    """It plans as it is made. Then call `store`, run its `steps` with the others', and `free`.

    Attributes:
        entries: The storages that are parked one by one, which are those in no graph's pool.
        records: Of those, and of the pools' parts and the storages in them.
    """

    def __init__(self, device: int, given: Sequence[StorageEntry]) -> None:
        self._graphs = torch_graphs.graphs_on(device)
        self._uses = {pool: pool.uses for pool in graph_pools.by_pool(self._graphs)}
        GPU.synchronize(device)  # Any stream may be using the tensors.
        self._device, self._layout = device, Layout(device)
        self.stayed: list[Stayed] = []
        self.records: dict[StorageEntry, ParkedRecord] = {}
        self.moved_bytes = self.freed_bytes = 0
        of_graphs = {each.id for each in self._uses}
        in_pools = [each for each in given if self._layout.pool_at(each.address) in of_graphs]
        self.entries = [
            each for each in given if self._layout.pool_at(each.address) not in of_graphs
        ]
        self._leaving = [each for each in self.entries if each.address]
        self._plans = self._plans_for_pools(in_pools)

    def _plans_for_pools(self, in_pools: Sequence[StorageEntry]) -> list[PoolPlan]:
        leaving, layout, idle = [each.range for each in self._leaving], self._layout, []
        holding = {layout.pool_at(each.address) for each in in_pools}
        for pool, graphs in graph_pools.by_pool(self._graphs).items():
            is_ours = pool.id in holding or any(any(each.points_into(leaving)) for each in graphs)
            segments = layout.segments_of(pool.id)
            if not is_ours or not segments or isinstance(pool.parked, ParkedPool):
                continue
            reason = graph_pools.why_pool_stays(pool, graphs, leaving, layout) or self._claim(pool)
            if reason:
                size = sum(each.end - each.start for each in segments)
                self.stayed.append(Stayed(graph_pools.NAME, size, reason))
            else:
                idle.append(pool)
        return graph_pools.plans_for(idle, in_pools, layout)

    def _claim(self, pool: GraphPool) -> str | None:
        """Keeps other threads off the pool, or says why it is too late for that."""
        pool.parked = LeavingPool(weakref.ref(pool))
        if not pool.users and pool.uses == self._uses.get(pool):
            return None
        pool.parked = None
        return "Another thread is using the pool."

    def store(self, discarded: Set[StorageEntry], holding: Holding) -> Update:
        """Makes the records. Call the result before the steps run."""
        parts = [each for plan in self._plans for each in plan.parts]
        of_parts, update_parts = parking.store_values(parts, discarded, self._device, holding)
        self.moved_bytes = update_parts(lambda: None)  # The records within them need the values.
        own, update = parking.store_values(self.entries, discarded, self._device, holding)
        self.records = own | of_parts
        for each in self._leaving:
            pool = self._layout.pool_at(each.address)
            is_users = pool != DEFAULT_POOL and not _core.is_stable(each.address)
            self.records[each].origin = pool if is_users else None
        for plan in self._plans:
            around = [self.records[each] for each in plan.parts]
            self.records |= {each: parking.record_within(each, around) for each in plan.inner}
        return update

    def _held(self, entries: Sequence[StorageEntry]) -> list[Held]:
        return [Held(each.storage, self.records[each]) for each in entries]

    @property
    def held(self) -> list[Held]:
        """What the handle resumes. That brings back the pools too, if their graphs are alive."""
        return self._held([*self.entries, *(each for plan in self._plans for each in plan.inner)])

    def steps(self, keep: bool) -> list[Step]:
        """The steps that tell the graphs what has left."""
        absences = [self.records[each].absence for each in self._leaving]
        steps = torch_graphs.telling(self._graphs, absences)
        if not torch_graphs.first_move:
            moves = [each for each in absences if each.is_for_good]
            steps.append(functools.partial(torch_graphs.first_move.extend, moves[:1]))
        for plan in self._plans:
            parts, inner = self._held(plan.parts), self._held(plan.inner)
            parked = ParkedPool(weakref.ref(plan.pool), parts, inner, keep)
            steps.append(setting(plan.pool, "parked", parked))
            # Another pool's graph may read a tensor of this one, as a decoder reads an encoder's.
            others = [each for each in self._graphs if each.pool is not plan.pool]
            steps += torch_graphs.telling(others, [each.record.absence for each in parts])
        return steps

    def free(self) -> None:
        """Unmaps stable memory, and notes what stayed. Empty PyTorch's cache first."""
        unmap_vacant(self._layout)
        occupied = Layout(self._device).occupied()
        for each in self._leaving:
            if size := occupied.bytes_within(*each.range):
                self.stayed.append(Stayed(each.name, size, self._why_stayed(each)))
            self.freed_bytes += each.nbytes - size
        for plan in self._plans:
            segments = self._layout.segments_of(plan.pool.id)
            if size := sum(occupied.bytes_within(each.start, each.end) for each in segments):
                reason = "A library keeps memory there, as cuBLAS does its workspace."
                self.stayed.append(Stayed(graph_pools.NAME, size, reason))
            self.freed_bytes += sum(each.end - each.start for each in segments) - size

    def _why_stayed(self, entry: StorageEntry) -> str:
        if self.records[entry].origin is not None:
            return "A MemPool keeps the memory, and can reuse it."
        if self.records[entry].absence.is_for_good and torch_graphs.is_any_captured():
            return "PyTorch frees nothing until another thread's graph capture has ended."
        return "The memory comes in larger pieces, which other tensors are using."
