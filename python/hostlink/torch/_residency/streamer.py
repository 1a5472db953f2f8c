"""The library's streamer, over a buffer from PyTorch's allocator."""

import functools
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_graphs import GraphRecord, capture_here
from ..._arrays.torch_tensors import describe
from ..._base.arguments import PREFERABLY_PINNED
from ..._base.error import Error
from .._compat import tensors
from .layout import Layout
from .spiller import Spiller

_MOST_VIEWS = 1024


class StoreOptions(NamedTuple):
    """How the store holds a model's streamed weights."""

    memory: int = PREFERABLY_PINNED
    pack: bool = True


class Routing(NamedTuple):
    """A weight's bytes as equal rows that are fetched one by one. The GPU may `keep` experts."""

    rows: int
    keep: bool


def room_for(size: int) -> int:
    """The device memory that so many bytes take in a streamer's buffer."""
    return -(-size // _core.streamed_alignment) * _core.streamed_alignment


@dataclass(eq=False)
class Running:
    """A streamer that has its buffer. The graphs that were captured with it end when it does.

    Attributes:
        places: Each stored array's group in `streamer`, and its index there.
        rows: Each routed array's index in `cache`.
        finite: Whether an array's values all are, once an operator has asked.
    """

    streamer: _core.Streamer
    buffer: torch.Tensor
    places: dict[_core.StoredArray, tuple[int, int]]
    cache: _core.RowCache | None
    rows: dict[_core.StoredArray, int]
    finite: dict[_core.StoredArray, bool] = field(default_factory=dict)
    _by_type: dict[torch.dtype, torch.Tensor] = field(default_factory=dict)
    _views: dict[tuple[int, Layout], torch.Tensor] = field(default_factory=dict)
    _steps: weakref.WeakKeyDictionary[GraphRecord, _core.CapturedStep] = field(
        default_factory=weakref.WeakKeyDictionary
    )

    def view_at(self, address: int, layout: Layout) -> torch.Tensor:
        """A tensor in the buffer, whose storage would begin at that address."""
        dtype, shape, strides, offset = layout
        if (elements := self._by_type.get(dtype)) is None:
            with tensors.inference_mode(False):
                whole = len(self.buffer) - len(self.buffer) % dtype.itemsize
                elements = self._by_type[dtype] = self.buffer[:whole].view(dtype)
        first = (address - elements.data_ptr()) // dtype.itemsize
        return elements.as_strided(shape, strides, first + offset)

    def shared_view_at(self, address: int, layout: Layout) -> torch.Tensor:
        """As `view_at`, but kept, since weights of one shape keep coming to the same places."""
        if (view := self._views.get(key := (address, layout))) is None:
            if len(self._views) >= _MOST_VIEWS:
                self._views.clear()
            view = self._views[key] = self.view_at(address, layout)
        return view

    def lessor(self) -> _core.Streamer | _core.CapturedStep:
        """What gives the leases in the current stream."""
        graph = capture_here()
        return self.streamer if graph is None else self.step_for(graph)

    def step_for(self, graph: GraphRecord) -> _core.CapturedStep:
        if (step := self._steps.get(graph)) is None:
            step = self._steps[graph] = _core.CapturedStep(self.streamer)
            graph.before_replay.append(functools.partial(_lease_for_replay, weakref.ref(self)))
        return step


def _lease_for_replay(
    reference: "weakref.ref[Running]", graph: GraphRecord, leases: _core.Leases
) -> None:
    running = reference()
    if running is None or not (step := running.step_for(graph)).is_current():
        raise Error(
            "The graph streams weights that have been written, converted, parked or removed since "
            "it was captured. Capture it again.",
            "offloaded",
        )
    stream = usual_order(FRAMEWORK, graph.device).stream
    while not leases.acquire_for_launch(step, *stream):
        if _core.innermost_scope() is not None:
            raise Error(
                "A graph that streams weights cannot be replayed within the call of a module that "
                "has their addresses.",
                "offloaded",
            )
        time.sleep(0)  # Another thread's operation has a lease.
    if running.cache is not None:  # Last, since a thread that has a lease may wait for the cache.
        leases.hold_for_launch(running.cache, *stream)


class WeightStreamer:
    """Streams groups of stored arrays through one buffer. Thread-safe.

    A change to the groups gives the buffer up, and the next use starts again.

    Attributes:
        most_buffer_bytes: The buffer is larger only if one group is.
        most_cache_bytes: The device memory in which experts are kept.
        added_bytes: The size of the weights that have come to the device since the last plan.
        lock: Held while a module's weights have addresses that C++ can see, or are planned again.
        spiller: Takes the weights' gradients and new values, once they are being trained.
        parameters: Gives those of the models that it serves.
        last_gradient: Gives the record of the gradient that was stored last, if that is alive.
    """

    def __init__(self, device: int, options: StoreOptions) -> None:
        self.device, self.options = device, options
        self.most_buffer_bytes = self.most_cache_bytes = 0
        self.running: Running | None = None
        self.added_bytes = 0
        self.lock = threading.RLock()
        self.spiller: Spiller | None = None
        self.parameters: Callable[[], Iterable[torch.Tensor]] = list
        self.last_gradient: Callable[[], object] = lambda: None
        self._groups: dict[int, dict[_core.StoredArray, int]] = {}  # With each array's room.
        self._routings: dict[_core.StoredArray, Routing] = {}
        self._starting = threading.RLock()

    def __deepcopy__(self, memo: object) -> "WeightStreamer":
        """Each copied weight adds itself."""
        own = WeightStreamer(self.device, self.options)
        own.most_buffer_bytes, own.most_cache_bytes = self.most_buffer_bytes, self.most_cache_bytes
        return own

    def _current_groups(self) -> list[dict[_core.StoredArray, int]]:
        """A record's finalizer may discard an array at any time, so each is copied at once."""
        return [copy for _, group in sorted(self._groups.items()) if (copy := group.copy())]

    @property
    def buffer_bytes(self) -> int:
        sizes = [sum(group.values()) for group in self._current_groups()]
        return min(max([self.most_buffer_bytes, *sizes]), sum(sizes))

    @property
    def cache_bytes(self) -> int:
        kept = (stored for stored, routing in self._routings.copy().items() if routing.keep)
        return min(self.most_cache_bytes, sum(room_for(each.form.nbytes) for each in kept))

    def add(self, stored: _core.StoredArray, group: int, routing: Routing | None) -> None:
        self.running = None
        self._groups.setdefault(group, {})[stored] = room_for(stored.form.nbytes)
        shape = stored.form.shape
        if routing is not None and shape and shape[0] % routing.rows == 0:
            self._routings[stored] = routing

    def discard(self, stored: _core.StoredArray, group: int) -> None:
        if self._groups.get(group, {}).pop(stored, None) is not None:
            self._routings.pop(stored, None)
            self.running = None

    def clear(self) -> None:
        """A record that is not added again is read into a copy for each use."""
        self.running, self._groups, self._routings = None, {}, {}

    def note_overwrite(self, stored: _core.StoredArray) -> None:
        """The cache holds an array's old values until it hears of this."""
        if (running := self.running) is None or stored not in running.rows:
            return
        if stored in running.finite:  # A graph may rely on that too.
            self.running = None
        elif running.cache is not None:
            running.cache.refresh()

    def stop(self) -> int:
        """Gives the device memory up, once the device has ended its copies. Returns its size."""
        if self.spiller is not None:
            self.spiller.drop_ahead()
        if self.running is None:
            return 0
        self.running = None
        GPU.synchronize(self.device)
        return self.buffer_bytes + self.cache_bytes

    def _new_bytes(self, forms: list[_core.View]) -> list[_core.View]:
        return [describe(GPU.empty((each.nbytes,), torch.uint8, self.device)) for each in forms]

    def _new_running(self) -> Running:
        groups, routings = [list(each) for each in self._current_groups()], self._routings.copy()
        places = {
            stored: (number, index)
            for number, group in enumerate(groups)
            for index, stored in enumerate(group)
        }
        rows = {stored: index for index, stored in enumerate(routings)}
        buffer = GPU.empty((self.buffer_bytes,), torch.uint8, self.device)
        stream, cache = usual_order(FRAMEWORK, self.device).stream, None
        if arrays := [(stored, *routing) for stored, routing in routings.items()]:
            cache = _core.RowCache(arrays, self.cache_bytes, self._new_bytes, *stream)
        kept = {stored: rows[stored] for stored, routing in routings.items() if routing.keep}
        sources = [[kept.get(stored, stored) for stored in group] for group in groups]
        streamer = _core.Streamer(sources, cache, describe(buffer), *stream)
        return Running(streamer, buffer, places, cache, rows)

    def start(self) -> Running:
        with self._starting, tensors.inference_mode(False):
            if (running := self.running) is None:
                if FRAMEWORK.is_capturing():
                    raise Error(
                        "The offloaded model has no buffer yet. Run it once before you capture a "
                        "graph.",
                        "capturing",
                    )
                _core.enter()  # Lets go of an earlier buffer, if its copies have ended.
                running = self.running = self._new_running()
            return running
