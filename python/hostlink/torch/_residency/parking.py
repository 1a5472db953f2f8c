"""Takes the device memory from under PyTorch's storages, and gives it back.

A storage stays the same object throughout, so every tensor over it comes back, ties and views too.
Call everything here without torch functions.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU, RECORD
from ..._base.messages import path_text
from .._compat import tensors
from .._compat.tensors import Step
from .._inventory import StorageEntry
from .guards import Guarded, Owner, ParkedRecord, TensorGuard, guarding_calls
from .record import Residency, layout_of, record_in
from .steps import run_at_once, setting
from .stored_tensor import StoredTensor
from .swapping import to_plain


class Held(NamedTuple):
    entry: StorageEntry
    record: ParkedRecord


def release_device_memory() -> None:
    FRAMEWORK.release_cache()
    _core.trim_device()


def _by_device(held: Sequence[Held]) -> dict[int, list[Held]]:
    groups = defaultdict(list)
    for each in held:
        groups[each.record.device].append(each)
    return groups


def _signatures_of(entries: Sequence[StorageEntry]) -> list[object]:
    """Versions and sums of words, which tell of most writes. The storages are on one device."""

    def sums_of(storage: torch.UntypedStorage) -> Iterator[torch.Tensor]:
        every = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        words = len(every) // 8 * 8
        yield every[:words].view(torch.int64).sum()
        if words < len(every):
            yield every[words:].sum()

    try:
        sums = [functools.reduce(torch.add, sums_of(entry.storage)) for entry in entries]
        totals = torch.stack(sums).tolist() if sums else []
    except torch.cuda.OutOfMemoryError:
        return [object() for _ in entries]  # With no sum, treat every storage as changed.
    return [
        (total, entry.storage.nbytes(), set(map(tensors.version_of, entry.tensors)))
        for total, entry in zip(totals, entries, strict=True)
    ]


def store_values(
    entries: Sequence[StorageEntry], device: int, memory: int, pack: bool
) -> list[Held]:
    """A record for each storage on a device, which is the one it has if that is still right."""
    found = {
        entry: record
        for entry in entries
        if isinstance(record := record_in(entry.storage), ParkedRecord)
    }
    kept = [entry for entry, record in found.items() if record.is_resident]
    for entry, signature in zip(kept, _signatures_of(kept), strict=True):
        if signature != found[entry].signature:
            del found[entry], vars(entry.storage)[RECORD]
    if new := [entry for entry in entries if entry not in found]:
        stream = usual_order(FRAMEWORK, device).stream
        stored = _core.store([entry.view() for entry in new], memory, pack, *stream)
        for entry, each in zip(new, stored, strict=True):
            found[entry] = ParkedRecord(each, device, path_text(entry.users[0].path))
    return [Held(entry, found[entry]) for entry in entries]


def _freeing(storage: torch.UntypedStorage) -> Step:
    return functools.partial(torch.UntypedStorage.resize_, storage, 0)


def vacate(held: Sequence[Held], owners: Sequence[Owner]) -> None:
    """Guards the tensors and frees their memory, all at once."""
    steps = [step for owner in owners for step in guarding_calls(owner)]
    guards: dict[int, TensorGuard] = {}  # A wrapper has one guard for all of its storages.
    for entry, record in held:
        for tensor in entry.tensors:
            if not isinstance(tensor, Guarded):
                if id(tensor) not in guards:
                    guards[id(tensor)] = TensorGuard(tensor)
                    steps += guards[id(tensor)].putting_on()
                steps.append(functools.partial(record.guards.append, guards[id(tensor)]))
        steps += [
            functools.partial(vars(entry.storage).__setitem__, RECORD, record),
            setting(record, "state", Residency.PARKED),
            _freeing(entry.storage),
        ]
    run_at_once(steps)


def _start_reading(held: list[Held], device: int) -> _core.Transfer:
    waiting = iter(held)

    def reallocate(form: _core.View) -> _core.View:
        storage = next(waiting).entry.storage
        try:
            GPU.reallocate(storage, form.nbytes)
        except torch.cuda.OutOfMemoryError:  # The room for unpacking may be all that is missing.
            GPU.synchronize(device)
            _core.trim_device()
            GPU.reallocate(storage, form.nbytes)
        return _core.view_like(storage, storage.data_ptr(), form)

    stored, stream = [each.record.stored for each in held], usual_order(FRAMEWORK, device).stream
    return _core.read_as_allocated(stored, lambda forms: list(map(reallocate, forms)), *stream)


def _alias_of(entry: StorageEntry, stand_in: StoredTensor) -> torch.Tensor:
    """A plain tensor like a stand-in. It shares the version of the storage's tensor, if it can."""
    dtype, shape, strides, offset = layout_of(stand_in)
    base = entry.tensors[0].detach()
    if base.dtype != dtype:
        base = torch.empty(0, dtype=dtype, device=base.device).set_(entry.storage)
    return base.as_strided(shape, strides, offset)


def _reinstating(held: Sequence[Held], keep: bool) -> list[Step]:
    written = {id(guard) for _, record in held if record.was_written for guard in record.guards}
    steps: list[Step] = []
    for entry, record in held:
        # Remove the first guard last: it holds the tensor's original version.
        for guard in reversed(record.guards):
            steps += guard.taking_off(id(guard) in written)
        changes = {
            "state": Residency.RESIDENT,
            "guards": [],
            "signature": None,
            "was_written": False,
        }
        steps.append(functools.partial(vars(record).update, changes))
        if not keep:
            steps.append(functools.partial(vars(entry.storage).pop, RECORD, None))
    for entry, record in held:
        for each in list(record.stand_ins.values()):
            if isinstance(each, StoredTensor):
                steps += to_plain(each, _alias_of(entry, each))
    return steps


def refill(held: Sequence[Held], keep: bool) -> None:
    """Gives parked storages their memory and values, and lets them be used again.

    If that fails, they are parked as before. `keep` keeps their records for the next park.
    """
    groups = _by_device(held)
    try:
        for reading in [_start_reading(group, device) for device, group in groups.items()]:
            reading.wait()
        _core.trim_device()
        run_at_once(_reinstating(held, keep))
    except BaseException:
        with contextlib.suppress(RuntimeError):  # A dead context, which the first error tells of.
            for device in groups:
                GPU.synchronize(device)
            run_at_once(_freeing(entry.storage) for entry, record in held if not record.is_resident)
            release_device_memory()
        raise
    for group in groups.values() if keep else ():
        signatures = _signatures_of([each.entry for each in group])
        for each, signature in zip(group, signatures, strict=True):
            each.record.signature = signature
