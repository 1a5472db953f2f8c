"""Parks the pool in which CUDA graphs keep their own tensors, together with their model.

The whole pool is stored, and not only its tensors. A block that PyTorch counts as free may carry
values from one graph to the next, as from a forward pass to its backward pass.
"""

import contextlib
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from ... import _core
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_graphs import GraphPool, GraphRecord
from .._compat import memory
from .._inventory import StorageEntry
from .._residency.strays import every_tensor
from .layout import Layout, Range, Ranges, without

NAME = "a CUDA graph's pool"

_SCALAR_BYTES = 16
"""Every graph that draws random numbers points to the generator's state, which is no larger."""

_storages = weakref.WeakKeyDictionary[GraphPool, dict[Range, torch.UntypedStorage]]()
"""Those that stand for each pool's parts. They keep their records from one park to the next."""


@dataclass
class PoolPlan:
    """What is parked of one pool.

    Attributes:
        parts: The pool's memory, but for the blocks that something out of sight holds.
        inner: The storages that lie in those parts.
    """

    pool: GraphPool
    parts: list[StorageEntry] = field(default_factory=list)
    inner: list[StorageEntry] = field(default_factory=list)


def by_pool(graphs: Sequence[GraphRecord]) -> dict[GraphPool, list[GraphRecord]]:
    found = defaultdict(list)
    for each in graphs:
        if each.pool is not None:
            found[each.pool].append(each)
    return found


def why_pool_stays(
    pool: GraphPool, graphs: Sequence[GraphRecord], leaving: Sequence[Range], layout: Layout
) -> str | None:
    """None if the pool is stable, and no graph that could still be replayed has a model."""
    if not all(_core.is_stable(each.start) for each in layout.segments_of(pool.id)):
        return "The pool was made outside stable_memory()."
    outside = [
        (block.start, block.end)
        for segment in layout.segments
        if segment.pool != pool.id
        for block in segment.blocks
        if block.nbytes > _SCALAR_BYTES
    ]
    for each in graphs:
        is_idle = each.current_absences() or any(each.points_into(leaving))
        if each.capture.alive or (not is_idle and any(each.points_into(outside))):
            return "A graph of a model that is not parked shares the pool."
    return None


def _storages_in(pools: Ranges, device: int) -> Iterator[StorageEntry]:
    found: dict[int, StorageEntry] = {}
    for tensor, storage in every_tensor():
        with contextlib.suppress(RuntimeError):  # It is parked, or the compiler has revoked it.
            if storage.nbytes() and pools.index_of(storage.data_ptr()) is not None:
                entry = StorageEntry.of(storage, device, tensor.dtype, f"a tensor in {NAME}")
                found.setdefault(id(storage), entry).tensors.append(tensor)
    return iter(found.values())


def _parts_of(
    plan: PoolPlan, storages: Sequence[StorageEntry], layout: Layout
) -> tuple[list[Range], list[StorageEntry]]:
    segments, starts = layout.segments_of(plan.pool.id), {each.address for each in storages}
    # cuBLAS's workspace, for one, has no Python object and serves other graphs too.
    staying = [
        (block.start, block.end)
        for segment in segments
        for block in segment.blocks
        if block.start not in starts
    ]
    while True:
        parts = Ranges(part for each in segments for part in without(each[:2], staying))
        inner = [each for each in storages if parts.bytes_within(*each.range) == each.nbytes]
        if len(inner) == len(storages):
            return parts.sorted, inner
        staying += [each.range for each in set(storages).difference(inner)]
        storages = inner


def plans_for(
    pools: Sequence[GraphPool], given: Sequence[StorageEntry], layout: Layout
) -> list[PoolPlan]:
    """`given` are the storages of the inventory that lie in any graph's pool."""
    device, plans = layout.device, [PoolPlan(each) for each in pools]
    every = Ranges(each[:2] for pool in pools for each in layout.segments_of(pool.id))
    known = {id(each.storage): each for each in given}
    for each in _storages_in(every, device) if every.sorted else ():
        known.setdefault(id(each.storage), each)
    for plan in plans:
        own = [each for each in known.values() if layout.pool_at(each.address) == plan.pool.id]
        ranges, plan.inner = _parts_of(plan, own, layout)
        earlier = _storages.get(plan.pool, {})
        storages = _storages[plan.pool] = {
            (start, end): earlier[start, end]
            if (start, end) in earlier
            else memory.storage_over(start, end - start, GPU.torch_device(device))
            for start, end in ranges
        }
        plan.parts = [
            StorageEntry.of(each, device, torch.uint8, NAME) for each in storages.values()
        ]
    return plans
