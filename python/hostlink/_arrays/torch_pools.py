"""Has PyTorch allocate in stable memory while a block of `stable_memory` is open. Thread-safe."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..torch._compat.memory import PoolId
from .torch_gpu import GPU

_Result = TypeVar("_Result")

_lock = threading.RLock()
_turns = threading.RLock()
_open_blocks = Counter[int]()
"""For each device that has had one."""
_pools: dict[int, PoolId] = {}
"""The pool of each device's open blocks. Nothing is allocated in a pool once it has left."""
_routed = set[int]()
_pauses = set[object]()


def alone(action: Callable[[], _Result]) -> _Result:
    """Runs a park or a resume. Once there is stable memory, those take turns, since two models may
    share a piece of it or a graph's pool."""
    with _turns if _open_blocks else contextlib.nullcontext():
        return action()


def is_open(device: int) -> bool:
    return _open_blocks[device] > 0


def _settle(retiring: bool = False) -> None:
    for device, blocks in list(_open_blocks.items()):
        if device in _routed and (_pauses or not blocks):
            _routed.remove(device)
            GPU.route_to(_pools[device], device, False)
        if device in _pools and (retiring or not blocks):
            GPU.release_pool(_pools.pop(device), device)
        if blocks and not _pauses and device not in _routed:
            if device not in _pools:
                _pools[device] = GPU.new_stable_pool(device)
            GPU.route_to(_pools[device], device, True)
            _routed.add(device)


@contextlib.contextmanager
def block_on(device: int) -> Iterator[None]:
    """Every thread counts: a library's loader and autograd allocate on threads of their own."""
    with _lock:
        _open_blocks[device] += 1
    try:
        with _lock:
            _settle()
        yield
    finally:
        with _lock:
            _open_blocks[device] -= 1
            _settle()


def pause(token: object) -> None:
    """Until `unpause`, the open blocks take no allocations, which may be meant for another pool."""
    _pauses.add(token)
    with _lock:
        _settle()


def unpause(token: object) -> None:
    _pauses.discard(token)
    with _lock:
        _settle()


def paused(action: Callable[[], _Result], retiring: bool = False) -> _Result:
    """PyTorch empties its cache only during a pause.

    Args:
        retiring: Has the open blocks go on in new pools. Parking needs that, since it may take the
            memory of the old pools' free blocks.
    """
    token = object()
    try:
        _pauses.add(token)
        with _lock:
            _settle(retiring)
        return action()
    finally:
        _pauses.discard(token)  # Ctrl-C could stop a call of `unpause` before this.
        with _lock:
            _settle()
