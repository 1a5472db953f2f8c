"""PyTorch's private names for its CUDA allocator, and for locking a storage."""

import ctypes
import functools
import inspect
from typing import Any, cast

import torch

from . import tensors
from .tensors import Step

PoolId = tuple[int, int]
DEFAULT_POOL: PoolId = (0, 0)

_native: Any = torch._C
"""A build without CUDA lacks most of these names."""

_HEAD_BYTES = 64
"""A C++ storage has its memory's address and its flags within these. Other pointers follow."""


def has_pools() -> bool:
    """From PyTorch 2.8 on, with its own allocator."""
    can_route = hasattr(_native, "_cuda_beginAllocateCurrentThreadToPool")
    return can_route and torch.cuda.get_allocator_backend() == "native"


@functools.cache
def _allocator(allocate: int, free: int) -> object:
    allocator = _native._cuda_customAllocator(allocate, free)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(allocator))  # Its tensors may outlive this module.
    return allocator


def new_pool(device: int, allocate: int, free: int) -> PoolId:
    """A pool whose memory comes from those C functions. End it with `release_pool`."""
    with torch.cuda.device(device):
        pool = torch.cuda.MemPool(cast(Any, _allocator(allocate, free)))
    # Its destructor aborts the process if a graph uses the pool, or any pool is being allocated in.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))
    return pool.id


def release_pool(device: int, pool: PoolId) -> None:
    """Once no graph uses the pool either, `empty_cache` frees the segments that have no tensor."""
    _native._cuda_releasePool(device, pool)


def begin_allocating_in(device: int, pool: PoolId, every_thread: bool) -> None:
    if every_thread:
        _native._cuda_beginAllocateToPool(device, pool)
    else:
        _native._cuda_beginAllocateCurrentThreadToPool(device, pool)


def end_allocating_in(device: int, pool: PoolId) -> None:
    _native._cuda_endAllocateToPool(device, pool)
    release_pool(device, pool)


@functools.cache
def _snapshot_options() -> dict[str, Any]:
    known = inspect.signature(torch.cuda.memory_snapshot).parameters
    return {"include_traces": False} if "include_traces" in known else {}


def allocator_segments() -> list[dict[str, Any]]:
    """`torch.cuda.memory_snapshot()`, without the history that a profiler may have recorded."""
    return cast(list[dict[str, object]], torch.cuda.memory_snapshot(**_snapshot_options()))


def storage_over(address: int, size: int, device: torch.device) -> torch.UntypedStorage:
    """A storage that does not own its memory."""
    storage = _native._construct_storage_from_data_pointer(address, device, size)
    return cast(torch.UntypedStorage, storage)


@functools.cache
def _lock_flags() -> tuple[int, int] | None:
    """Where a C++ storage has the flags that forbid its address: their offset and their number.

    Some releases can set them and have no call that clears them. So a trial finds the bytes that
    setting them changes, and checks that clearing those allows the address again.
    """
    trial = torch.UntypedStorage(1, device="cpu")
    before = ctypes.string_at(trial._cdata, _HEAD_BYTES)
    tensors.forbid_address(trial, "")
    after = ctypes.string_at(trial._cdata, _HEAD_BYTES)
    changed = [at for at in range(_HEAD_BYTES) if before[at] != after[at]]
    if not changed or any(before[changed[0] : changed[-1] + 1]):
        return None
    flags = changed[0], changed[-1] + 1 - changed[0]
    ctypes.memset(trial._cdata + flags[0], 0, flags[1])
    try:
        trial.data_ptr()
    except RuntimeError:
        return None
    return flags


def unlocking(storage: torch.UntypedStorage) -> list[Step]:
    """Undoes `locking`. It is empty where that is."""
    if clear := getattr(_native, "_clear_storage_data_ptr_access_error_msg", None):
        return [functools.partial(clear, storage._cdata)]
    if (flags := _lock_flags()) is None:
        return []
    return [functools.partial(ctypes.memset, storage._cdata + flags[0], 0, flags[1])]


def locking(storage: torch.UntypedStorage, message: str) -> list[Step]:
    """Has C++ raise wherever it asks for the storage's address. PyTorch 2.4 cannot.

    Keep the storage alive until the steps have run.
    """
    if not unlocking(storage):
        return []
    lock = _native._set_storage_data_ptr_access_error_msg
    return [functools.partial(lock, storage._cdata, message)]


@functools.cache
def _pointer_offset() -> int | None:
    """Where a C++ storage has the address of its memory, by a trial."""
    trial = torch.UntypedStorage(1, device="cpu")
    found = ctypes.string_at(trial._cdata, _HEAD_BYTES).find(_as_pointer(trial.data_ptr()))
    return None if found < 0 else found


def _as_pointer(address: int) -> bytes:
    return bytes(ctypes.c_void_p(address))


def pointing(storage: torch.UntypedStorage, address: int) -> list[tuple[int, bytes]]:
    """The places and the bytes with which a locked storage that has no memory has that address.

    It is empty if this PyTorch's storages are laid out in an unknown way.
    """
    if (pointer := _pointer_offset()) is None or (flags := _lock_flags()) is None:
        return []
    start = storage._cdata
    return [(start + pointer, _as_pointer(address)), (start + flags[0], bytes(flags[1]))]
