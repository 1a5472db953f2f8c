import threading
from collections import deque

import torch

from .. import _core
from .torch_freeing import holders_of

_TRIED = 8
"""How many storages of a size are asked whether they have been dropped."""


class _Kept:
    def __init__(self, size: int) -> None:
        self.storage = torch.UntypedStorage(size, device="cpu")
        self.size, self._address = size, self.storage.data_ptr()
        self._own_holders = holders_of(self.storage)
        _core.prefer_huge_pages(self._address, size)

    def is_dropped(self) -> bool:
        return holders_of(self.storage) == self._own_holders

    def is_as_new(self) -> bool:
        """`resize_`, `share_memory_` and `numpy` each change a storage for good."""
        storage = self.storage
        same = (storage.data_ptr(), storage.nbytes()) == (self._address, self.size)
        return same and bool(storage.resizable())


class HostStorages:
    """Storages for large host results, on huge pages and recycled. Thread-safe.

    Only a storage from PyTorch's own allocator can be resized, and that has no hook for its end.
    So the newest are held here too, within a bound, and one that nobody else holds is used again.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._by_size: dict[int, deque[_Kept]] = {}  # The size that was used last is at the end.
        self._bytes = 0

    def take(self, size: int) -> torch.UntypedStorage:
        with self._lock:
            kept = self._by_size.get(size, deque())
            for _ in range(min(_TRIED, len(kept))):
                if kept[0].is_dropped():
                    self._bytes -= size
                    if (oldest := kept.popleft()).is_as_new():
                        return self._keep(oldest)
                else:
                    kept.rotate(-1)
        return self._keep(_Kept(size))

    def _keep(self, newest: _Kept) -> torch.UntypedStorage:
        storage, bound = newest.storage, _core.recycled_host_bound()
        if newest.size > bound:
            return storage
        with self._lock:
            kept = self._by_size[newest.size] = self._by_size.pop(newest.size, deque())
            kept.append(newest)
            self._bytes += newest.size
            while self._bytes > bound or len(self._by_size) > _core.recycled_blocks:
                size, oldest = next(iter(self._by_size.items()))
                self._bytes -= oldest.popleft().size if oldest else 0
                if not oldest:
                    del self._by_size[size]
        return storage

    def dropped_bytes(self) -> int:
        with self._lock:
            every = [each for kept in self._by_size.values() for each in kept]
            return sum(each.size for each in every if each.is_dropped())

    def clear(self) -> None:
        with self._lock:
            self._by_size, self._bytes = {}, 0
