"""Watches PyTorch's CUDA graphs, so that none is replayed over memory that is parked or has moved.

PyTorch has no hook for a capture or a replay, so importing this wraps those methods. A graph's
addresses are read from its kernels' arguments just before its capture ends.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

import numpy as np
import numpy.typing as npt
import torch

from .. import _core
from .._base.error import Error
from .._base.patches import wrap_for_good
from ..torch._compat import graphs
from ..torch._compat.memory import PoolId
from ..torch._compat.tensors import Step
from . import torch_pools
from .streams import LEGACY
from .torch_gpu import GPU

Method = Callable[..., Any]
_Result = TypeVar("_Result")


@dataclass(eq=False)
class Absence:
    """The time for which a storage's addresses have no memory, or hold something else.

    Attributes:
        is_for_good: Whether the storage comes back at other addresses.
    """

    name: str
    start: int
    end: int
    is_for_good: bool
    is_over: bool = False


@dataclass(eq=False)
class GraphPool:
    """The memory in which some graphs keep their own tensors. It lives as long as they do.

    Attributes:
        parked: Set from when `park` decides to take the pool. Calling it resumes the pool.
        users: One token for each call that is using the pool.
        uses: How many such calls have ended.
    """

    id: PoolId
    parked: Callable[[], None] | None = None
    users: set[object] = field(default_factory=set)
    uses: int = 0

    def use(self, action: Callable[[], _Result]) -> _Result:
        """Runs what replays or allocates in the pool, which is resumed first if need be."""
        token = object()
        try:
            self.users.add(token)
            while (resume := self.parked) is not None:
                resume()
            return action()
        finally:
            self.uses += 1
            self.users.discard(token)


@dataclass(eq=False)
class GraphRecord:
    """What is known of one captured graph.

    Attributes:
        pool: None until the capture ends, if PyTorch chooses it.
        capture: Alive while the graph is being captured.
        addresses: In order. None during the capture, and if the driver cannot tell.
        absences: Those of the storages that the graph may point to.
        before_replay: Each is given the record, and takes the leases that a replay needs.
        before_end: Each is called once, in the capturing stream, just before the capture ends.
    """

    device: int
    pool: GraphPool | None
    capture: "weakref.finalize[[object], object]"
    addresses: npt.NDArray[np.uint64] | None = None
    absences: list[Absence] = field(default_factory=list)
    before_replay: list[Callable[["GraphRecord", _core.Leases], None]] = field(default_factory=list)
    before_end: list[Callable[[], None]] = field(default_factory=list)

    def points_into(self, ranges: Sequence[tuple[int, int]]) -> list[bool]:
        if self.addresses is None or not ranges:
            return [True] * len(ranges)
        firsts, ends = np.searchsorted(self.addresses, np.array(ranges, np.uint64).T)
        return (firsts < ends).tolist()  # type: ignore[no-any-return]

    def missing_among(self, absences: Sequence[Absence]) -> list[Absence]:
        hits = self.points_into([(each.start, each.end) for each in absences])
        return [each for each, hit in zip(absences, hits, strict=True) if hit]

    def current_absences(self) -> list[Absence]:
        """One that is for good stands for all."""
        lasting = [each for each in self.absences if each.is_for_good]
        self.absences[:] = lasting[:1] or [each for each in self.absences if not each.is_over]
        return self.absences


class _Thread(threading.local):
    runs_compiled = False


_records = weakref.WeakKeyDictionary[object, GraphRecord]()
_pools = weakref.WeakValueDictionary[PoolId, GraphPool]()
_unused_pools: dict[PoolId, int] = {}
"""The device of each stable pool that is waiting for its first graph."""
_constants = weakref.WeakKeyDictionary[object, dict[object, list[int]]]()
_thread = _Thread()
_captures: dict[object, tuple[int, GraphRecord]] = {}
"""The graphs that are being captured, each with the thread that began that."""

first_move: list[Absence] = []
"""Of ordinary memory. A graph from before this module's import may point to that."""
after_captures = set[Callable[[], None]]()
"""Each is called once, when no capture is under way any more."""


def _every_record() -> list[GraphRecord]:
    """Another thread may be adding one, so this copies the keys in one step."""
    alive = (each() for each in _records.keyrefs())
    return [record for each in alive if each is not None and (record := _records.get(each))]


def graphs_on(device: int) -> list[GraphRecord]:
    watch_compiled_graphs()
    return [each for each in _every_record() if each.device == device]


def telling(records: Sequence[GraphRecord], absences: Sequence[Absence]) -> list[Step]:
    """The steps after which each graph knows of those absences that it points into."""
    return [
        functools.partial(each.current_absences().extend, each.missing_among(absences))
        for each in records
    ]


def is_any_captured() -> bool:
    return any(each.capture.alive for each in _every_record())


def capture_here() -> GraphRecord | None:
    """The graph that the current stream is capturing. Autograd captures on a thread of its own."""
    if not _captures or not GPU.is_capturing():
        return None
    under_way = dict(list(_captures.values()))
    return under_way.get(threading.get_ident()) or (
        under_way.popitem()[1] if len(under_way) == 1 else None
    )


def _refuse(absence: Absence) -> NoReturn:
    if absence.is_for_good:
        _refuse_moved(absence.name)
    raise Error(
        f"The graph points to {absence.name}, which is parked. Call resume() on the handle that "
        "hostlink.torch.park returned.",
        "parked",
    )


def _refuse_moved(name: str) -> NoReturn:
    raise Error(
        f"The graph may point to where {name} was before hostlink moved it. Capture the graph "
        "again. To keep a graph through park and resume, first give its tensors to "
        "hostlink.torch.stabilize, or make them within hostlink.torch.stable_memory().",
        "parked",
    )


def _pool_with(pool: PoolId) -> GraphPool:
    return _pools.setdefault(pool, GraphPool(pool))


def _new_stable_pool(device: int) -> PoolId | None:
    """None outside a block of `stable_memory`."""
    if not torch_pools.is_open(device):
        return None
    pool = GPU.new_stable_pool(device)
    _unused_pools[pool] = device
    return pool


def _new_pool_handle(original: Method) -> object:
    return (GPU.has_streams() and _new_stable_pool(GPU.current_device())) or original()


def _capture_ended(pause: object) -> None:
    _captures.pop(pause, None)
    _core.note_capture(False)
    torch_pools.unpause(pause)


def _begin(
    original: Method, graph: object, pool: Any = None, *args: object, **kwargs: object
) -> None:
    watch_compiled_graphs()
    device = GPU.current_device()
    pool = _new_stable_pool(device) if pool is None else pool
    shared = None if pool is None else _pool_with(getattr(pool, "id", pool))

    def begin() -> None:
        torch_pools.pause(pause := object())
        _core.note_capture(True)
        capture = weakref.finalize(graph, _capture_ended, pause)
        capture.atexit = False
        try:
            original(graph, pool, *args, **kwargs)
        except BaseException:
            capture()
            raise
        _records[graph] = record = GraphRecord(device, shared, capture)
        _captures[pause] = threading.get_ident(), record

    begin() if shared is None else shared.use(begin)
    if shared is not None and shared.id in _unused_pools:  # The graph keeps it from now on.
        GPU.release_pool(shared.id, _unused_pools.pop(shared.id))


def _end(original: Method, graph: Any) -> None:
    if (record := _records.get(graph)) is None or not record.capture.alive:
        original(graph)
        return
    try:
        while record.before_end:
            record.before_end.pop()()
        found = _core.captured_addresses(record.device, GPU.stream_handle(record.device) or LEGACY)
        original(graph)
    finally:
        record.capture()
    record.pool = record.pool or _pool_with(graph.pool())
    record.addresses = None if found is None else np.array(found, np.uint64)
    record.absences[:] = record.missing_among(record.absences)
    while after_captures and not is_any_captured():
        after_captures.pop()()


def _reset(original: Method, graph: object) -> None:
    if (record := _records.pop(graph, None)) is not None:
        record.capture()
    original(graph)


def _under_leases(record: GraphRecord, original: Method, *args: object) -> object:
    with _core.Leases() as leases:
        for take in record.before_replay:
            take(record, leases)
        return original(*args)


def _replay(original: Method, graph: object, *args: object) -> object:
    record = _records.get(graph)
    if record is not None and record.before_replay:
        original = functools.partial(_under_leases, record, original)
    if _thread.runs_compiled:  # It has compared its tensors' addresses with those it captured.
        if record is not None:
            record.absences.clear()
    elif record is None:
        if first_move:
            _refuse(first_move[0])
    else:
        if record.absences and record.current_absences():
            _refuse(record.absences[0])
        if record.pool is not None:
            return record.pool.use(functools.partial(original, graph, *args))
    return original(graph, *args)


def _run_compiled(original: Method, manager: object, inputs: object, function: object) -> object:
    if constants := graphs.constants_of(manager, function):
        addresses = [each.data_ptr() for each in constants]
        if _constants.setdefault(manager, {}).setdefault(function, addresses) != addresses:
            _refuse_moved("a weight that the compiler froze")
    run = functools.partial(original, manager, inputs, function)
    pool = _pool_with(graphs.pool_of_manager(manager))
    was_running = _thread.runs_compiled
    try:
        _thread.runs_compiled = True
        return pool.use(functools.partial(torch_pools.paused, run))
    finally:
        _thread.runs_compiled = was_running


def watch_compiled_graphs() -> None:
    if (place := graphs.compiled_run()) is not None:
        wrap_for_good(*place, _run_compiled)


def watch(kind: type, replay: graphs.Place) -> None:
    wrap_for_good(kind, "capture_begin", _begin)
    wrap_for_good(kind, "capture_end", _end)
    wrap_for_good(kind, "reset", _reset)
    wrap_for_good(*replay, _replay)


watch(torch.cuda.CUDAGraph, graphs.REPLAY)
wrap_for_good(*graphs.NEW_POOL_HANDLE, _new_pool_handle)
