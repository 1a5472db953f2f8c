"""Takes the device memory from under PyTorch's storages, and gives it back.

A storage stays the same object throughout, so every tensor over it comes back, ties and views too.
An ordinary one is resized to nothing. A stable one keeps its address, which loses its memory.
Call everything here without torch functions.
"""

import contextlib
import functools
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from typing import NamedTuple

import torch

from ... import _core
from ..._arrays import torch_pools
from ..._arrays.order import usual_order
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU, RECORD
from ..._arrays.torch_graphs import Absence
from ..._base.arguments import PAGEABLE
from .._compat import memory
from .._compat.tensors import Step
from .._inventory import StorageEntry
from .guards import Guarded, Owner, ParkedRecord, Source, TensorGuard, guarding_calls, parked_text
from .layout import layout_of
from .record import Residency, record_in
from .steps import run_at_once, setting
from .stored_tensor import StoredTensor
from .swapping import to_plain

_stable_at = weakref.WeakValueDictionary[int, torch.UntypedStorage]()
"""The storages that own stable memory and have been parked, by address."""

Update = Callable[[Callable[[], object]], int]
"""It may call its argument while the bytes move. Returns the size of all values that have moved."""


class Held(NamedTuple):
    storage: torch.UntypedStorage
    record: ParkedRecord

    def view(self) -> _core.View:
        return _core.view_like(self.storage, self.storage.data_ptr(), self.record.stored.form)


class Holding(NamedTuple):
    """`keep` says whether the store keeps the values for the next park."""

    memory: int
    pack: bool
    keep: bool


def release_device_memory() -> None:
    _core.enter()  # Lets go of what ended copies held.
    FRAMEWORK.release_cache()
    _core.trim_device()


def ignoring_a_dead_context() -> contextlib.suppress:
    """For cleaning up after a failure, which tells of that itself."""
    return contextlib.suppress(RuntimeError)


def is_parked_at(address: int) -> bool:
    """Whether the stable memory there is a parked storage's."""
    storage = _stable_at.get(address)
    record = None if storage is None else record_in(storage)
    if not isinstance(record, ParkedRecord):
        return False
    return not record.is_resident and record.range[0] == address


def _note_absence(entry: StorageEntry, record: ParkedRecord) -> ParkedRecord:
    is_stable = _core.is_stable(entry.address)
    record.absence = Absence(entry.name, *entry.range, is_for_good=not is_stable)
    if is_stable and entry.storage.resizable():
        _stable_at[entry.address] = entry.storage
    return record


def _kept_record(entry: StorageEntry, view: _core.View) -> ParkedRecord | None:
    record = record_in(entry.storage)
    if not isinstance(record, ParkedRecord):
        return None
    form = record.stored.form
    return record if (form.dtype, form.shape) == (view.dtype, view.shape) else None


def store_values(
    entries: Sequence[StorageEntry], discarded: Set[StorageEntry], device: int, holding: Holding
) -> tuple[dict[StorageEntry, ParkedRecord], Update]:
    """A record for each storage on a device, and the call that brings the kept ones up to date."""
    records, kept, new = {}, {}, {}
    for entry in entries:
        if not entry.address:
            parked = record_in(entry.storage)
            assert isinstance(parked, ParkedRecord)
            records[entry] = parked
        elif entry in discarded:
            zeros = _core.store_zeros(entry.view())
            records[entry] = ParkedRecord(zeros, device, entry.name, Source.ZEROS)
        elif record := _kept_record(entry, view := entry.view()):
            records[entry], kept[record.stored] = record, view
        else:
            new[entry] = view
    options = holding.memory, holding.pack, *usual_order(FRAMEWORK, device).stream
    if new:
        FRAMEWORK.release_cache()  # Packing needs a little room.
        store = _core.store_for_updates if holding.keep else _core.store
        for entry, stored in zip(new, store(list(new.values()), *options), strict=True):
            records[entry] = ParkedRecord(stored, device, entry.name)

    def update(meanwhile: Callable[[], object]) -> int:
        moved = _core.update(list(kept), list(kept.values()), meanwhile, *options) if kept else 0
        return moved + sum(each.nbytes for each in new)

    return {
        each: _note_absence(each, records[each]) if each.address else records[each]
        for each in entries
    }, update


def record_within(entry: StorageEntry, around: Sequence[ParkedRecord]) -> ParkedRecord:
    """For a storage that lies in one of these parts of a pool, and shares its stored bytes."""
    part = next(each for each in around if each.range[0] <= entry.address < each.range[1])
    values = part.stored.values()
    address = values.address + entry.address - part.range[0]
    own = _core.view_beside(values, address, values.dtype, (entry.nbytes,), (1,))
    stored = _core.StoredArray(own, PAGEABLE, False)
    return _note_absence(entry, ParkedRecord(stored, entry.device, entry.name, Source.POOL))


def _emptying(storage: torch.UntypedStorage, record: ParkedRecord) -> list[Step]:
    """The lock stops whatever no guard sees, such as a view that only C++ holds."""
    freeing = functools.partial(torch.UntypedStorage.resize_, storage, 0)
    return [freeing] * record.absence.is_for_good + memory.locking(storage, parked_text("tensor"))


def vacating(records: Mapping[StorageEntry, ParkedRecord], owners: Sequence[Owner]) -> list[Step]:
    """Guards the tensors, and frees ordinary memory. Stable memory can be unmapped afterwards."""
    steps = [step for owner in owners for step in guarding_calls(owner)]
    guards: dict[int, TensorGuard] = {}  # A wrapper has one guard for all of its storages.
    for entry, record in records.items():
        for tensor in entry.tensors:
            if not isinstance(tensor, Guarded):
                if id(tensor) not in guards:
                    guards[id(tensor)] = TensorGuard(tensor)
                    steps += guards[id(tensor)].putting_on()
                steps.append(functools.partial(record.guards.append, guards[id(tensor)]))
        if entry.address:
            steps += [
                functools.partial(vars(entry.storage).__setitem__, RECORD, record),
                setting(record, "state", Residency.PARKED),
                *_emptying(entry.storage, record),
            ]
    return steps


def _occupy(held: Held) -> None:
    """Gives a storage memory again, whose values are undefined."""
    storage, record = held

    def occupy() -> None:
        if record.absence.is_for_good:
            GPU.reallocate(storage, record.nbytes, record.origin)
        else:
            GPU.map_stable(*record.range)

    try:
        occupy()
    except torch.cuda.OutOfMemoryError:  # A cache or the room for unpacking may have the rest.
        GPU.synchronize(record.device)
        torch_pools.paused(release_device_memory)
        occupy()


def _start_reading(held: Sequence[Held], device: int) -> _core.Transfer:
    waiting = iter(held)

    def occupied(form: _core.View) -> _core.View:
        _occupy(each := next(waiting))
        return _core.view_like(each.storage, each.storage.data_ptr(), form)

    stored, stream = [each.record.stored for each in held], usual_order(FRAMEWORK, device).stream
    return _core.read_as_allocated(stored, lambda forms: list(map(occupied, forms)), *stream)


def _bytes_of(storage: torch.UntypedStorage, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


def _start_filling(held: Sequence[Held], device: int) -> list[_core.Transfer]:
    by_source = defaultdict(list)
    for each in held:
        is_rewritten = each.record.source is Source.ZEROS and each.record.was_written
        by_source[Source.STORE if is_rewritten else each.record.source].append(each)
    begun = [_start_reading(by_source[Source.STORE], device)]
    # Storages in a pool may overlap one another, so each is read by itself.
    begun += [_start_reading([each], device) for each in by_source[Source.POOL]]
    for each in by_source[Source.ZEROS]:
        _occupy(each)
        _bytes_of(each.storage).zero_()
    return [*begun, _core.keep_until(None, *usual_order(FRAMEWORK, device).stream)]


def _alias_of(held: Held, stand_in: StoredTensor) -> torch.Tensor:
    """A plain tensor like a stand-in. It shares the version of the storage's tensor, if it can."""
    dtype, shape, strides, offset = layout_of(stand_in)
    base = next((t for each in held.record.guards if (t := each.tensor()) is not None), None)
    is_own = base is not None and base.dtype == dtype and base.layout is torch.strided
    if base is None or not is_own or base.untyped_storage() is not held.storage:
        base = _bytes_of(held.storage, dtype)
    return base.detach().as_strided(shape, strides, offset)


def _reinstating(held: Sequence[Held], keep: bool) -> list[Step]:
    changed = (each for _, each in held if each.was_written or each.source is Source.ZEROS)
    written = {id(guard) for record in changed for guard in record.guards}
    steps: list[Step] = []
    for storage, record in held:
        # Remove the first guard last: it holds the tensor's original version.
        for guard in reversed(record.guards):
            steps += guard.taking_off(id(guard) in written)
        changes = {"state": Residency.RESIDENT, "guards": [], "was_written": False}
        steps.append(functools.partial(vars(record).update, changes))
        steps.append(setting(record.absence, "is_over", True))
        if not keep or record.source is not Source.STORE:
            steps.append(functools.partial(vars(storage).pop, RECORD, None))
    for each in held:
        for stand_in in list(each.record.stand_ins.values()):
            if isinstance(stand_in, StoredTensor):
                steps += to_plain(stand_in, _alias_of(each, stand_in))
    return steps


def refill(own: Sequence[Held], inner: Sequence[Held], keep: bool, also: Sequence[Step]) -> None:
    """Gives parked storages their memory and values, and lets them be used again.

    `inner` lie within some of `own`. `keep` keeps the records for the next park. `also` run with
    the last change. After a failure all are parked as before, but stable memory may be mapped.
    """
    held, groups = [*own, *inner], defaultdict(list)
    for each in [*own, *(each for each in inner if each.record.was_written)]:
        groups[each.record.device].append(each)
    try:
        run_at_once(step for each in held for step in memory.unlocking(each.storage))
        begun = [_start_filling(group, device) for device, group in groups.items()]
        last_steps = [*_reinstating(held, keep), *also]  # They are listed while the bytes move.
        for each_transfer in itertools.chain(*begun):
            each_transfer.wait()
        for device, group in groups.items() if keep else ():
            kept = [each for each in group if each.record.source is Source.STORE]
            stream = usual_order(FRAMEWORK, device).stream
            _core.note_checksums([k.record.stored for k in kept], [k.view() for k in kept], *stream)
        _core.trim_device()
        run_at_once(last_steps)
    except BaseException:
        with ignoring_a_dead_context():
            for device in groups:
                GPU.synchronize(device)
            still_parked = (each for each in held if not each.record.is_resident)
            run_at_once(
                step
                for each in still_parked
                for step in [*memory.unlocking(each.storage), *_emptying(*each)]
            )
            torch_pools.paused(release_device_memory)
        raise
