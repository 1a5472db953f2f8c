"""Takes the device memory from under PyTorch's storages, and gives it back.

A storage stays the same object throughout, so every tensor over it comes back, ties and views too.
Each step may be run again after an interruption, and none is taken before the values are safe.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .. import _core
from .._arrays.order import usual_order
from .._arrays.torch import FRAMEWORK, from_torch
from ._contents import Used
from ._guards import TensorGuard, is_guarded


@dataclass(eq=False)
class HostCopy:
    """A storage's values in a stash. It lives as long as the storage, and keeps no tensor alive.

    Attributes:
        parked: Whether these are the only values. Otherwise the copy is kept for the next park.
        signature: Of a kept copy: what its storage looked like on resuming.
    """

    stash: _core.Stash
    index: int
    device: int
    parked: bool = False
    guards: list[TensorGuard] = field(default_factory=list)
    signature: Any = None

    @property
    def form(self) -> _core.View:
        return self.stash.form(self.index)

    def unguard(self) -> None:
        while self.guards:  # The earliest knows the version to go back to, so it comes last.
            self.guards[-1].take_off()
            self.guards.pop()


copies = WeakIdKeyDictionary()
"""The `HostCopy` of each storage that has one."""


def is_parked(storage: Any) -> bool:
    return storage in copies and bool(copies[storage].parked)


def by_device(all_used: Sequence[Used]) -> dict[int, list[Used]]:
    groups = defaultdict(list)
    for used in all_used:
        groups[used.device].append(used)
    return groups


def _view_of(used: Used) -> _core.View:
    """A storage's bytes, as elements that the codec packs if that is what they are."""
    storage = used.storage
    coded = used.dtype in (torch.bfloat16, torch.float32)
    dtype = used.dtype if coded and storage.nbytes() % used.dtype.itemsize == 0 else torch.uint8
    shape = (storage.nbytes() // dtype.itemsize,)
    return _core.view_of_address(
        storage, storage.data_ptr(), from_torch(dtype), shape, (), False, False
    )


def _signatures_of(all_used: Sequence[Used]) -> list[Any]:
    """Versions and sums of words, which tell of most writes. The storages are on one device."""

    def sums_of(storage: Any) -> Iterator[Any]:
        every = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        words = len(every) // 8 * 8
        yield every[:words].view(torch.int64).sum()
        if words < len(every):
            yield every[words:].sum()

    def versions_of(used: Used) -> set[int]:
        return {each._version for each in used.tensors if not each.is_inference()}

    try:
        sums = [sum(sums_of(used.storage)) for used in all_used]
        totals = torch.stack(sums).tolist() if sums else []
    except torch.cuda.OutOfMemoryError:
        return [object() for _ in all_used]  # Each equals no other.
    return [
        (total, used.storage.nbytes(), versions_of(used))
        for total, used in zip(totals, all_used, strict=True)
    ]


def copy_to_host(all_used: Sequence[Used], device: int, memory: int, pack: bool) -> list[HostCopy]:
    """The copy of each storage on a device, which is the kept one if that is still right."""
    found = {id(used): copies[used.storage] for used in all_used if used.storage in copies}
    kept = [used for used in all_used if id(used) in found and not found[id(used)].parked]
    for used in kept:
        found[id(used)].unguard()  # Its resume may have been interrupted.
    for used, signature in zip(kept, _signatures_of(kept), strict=True):
        if signature != found[id(used)].signature:
            del found[id(used)], copies[used.storage]
    if new := [used for used in all_used if id(used) not in found]:
        views, stream = list(map(_view_of, new)), usual_order(FRAMEWORK, device).stream
        stash = _core.Stash(views, memory, pack, *stream)
        found |= {id(used): HostCopy(stash, index, device) for index, used in enumerate(new)}
    return [found[id(used)] for used in all_used]


def vacate(pairs: Sequence[tuple[Used, HostCopy]]) -> None:
    """Guards the tensors, and then frees their memory."""
    for used, copy in pairs:  # Views share a version, so all are read before any changes.
        copy.guards += [TensorGuard(each) for each in used.tensors if not is_guarded(each)]
    for used, copy in pairs:
        copies[used.storage] = copy
        copy.parked = True
        for guard in copy.guards:
            guard.put_on()
    for used, _ in pairs:
        FRAMEWORK.vacate(used.storage)


def _batches(all_used: Sequence[Used]) -> Iterator[list[Used]]:
    """Each is of one stash, and about as large as all before it."""
    groups = defaultdict(list)
    for used in all_used:
        groups[copies[used.storage].stash].append(used)
    done = 0
    for group in groups.values():
        batch, size = [], 0
        for used in sorted(group, key=lambda used: copies[used.storage].index):
            batch.append(used)
            size += copies[used.storage].form.nbytes
            if size >= done + _core.first_resumed_bytes:
                yield batch
                batch, size, done = [], 0, done + size
        if batch:
            yield batch


def _start(batch: list[Used], running: list[_core.Transfer]) -> None:
    views, indices = [], []
    for used in batch:
        copy = copies[used.storage]
        form = copy.form
        try:
            FRAMEWORK.reoccupy(used.storage, form.nbytes)
        except torch.cuda.OutOfMemoryError:  # The room for unpacking may be all that is missing.
            for each in running:
                each.wait()
            _core.trim_device()
            FRAMEWORK.reoccupy(used.storage, form.nbytes)
        views.append(_core.view_like(used.storage, used.storage.data_ptr(), form))
        indices.append(copy.index)
    stream = usual_order(FRAMEWORK, copy.device).stream
    running.append(_core.RestorePlan(copy.stash, views, indices, *stream).run_async(*stream, None))


def refill(all_used: Sequence[Used]) -> None:
    """Gives parked storages their memory and values. If that fails, they are parked as before."""
    running: list[_core.Transfer] = []
    try:
        for batch in _batches(all_used):
            _start(batch, running)
        for each in running:
            each.wait()
    except BaseException:
        with contextlib.suppress(RuntimeError):  # A dead context, which the first error tells of.
            for device in by_device(all_used):
                FRAMEWORK.synchronize(device)
            for used in all_used:
                FRAMEWORK.vacate(used.storage)
            release_device_memory()
        raise


def release_device_memory() -> None:
    FRAMEWORK.release_cache()
    _core.trim_device()


def reinstate(pairs: Sequence[tuple[Used, HostCopy]], keep: bool) -> None:
    """Lets refilled storages be used again, and keeps or forgets their copies."""
    for _, copy in pairs:
        copy.parked, copy.signature = False, None
        copy.unguard()
    for group in by_device([used for used, _ in pairs]).values():
        if keep:
            for used, signature in zip(group, _signatures_of(group), strict=True):
                copies[used.storage].signature = signature
        else:
            for used in group:
                copies.pop(used.storage, None)
