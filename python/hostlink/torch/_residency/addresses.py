"""Gives streamed weights real addresses for the length of a module's call.

Python code that asks for `data_ptr()`, as Triton's launcher does, takes a lease that lasts until
the innermost call returns. An extension in C++ asks no Python code, so a module that may call one
has its own weights *bound* beforehand: their storages point to the leased room. The tensors stay
stand-ins throughout, so a view that outlives the call is fetched again like any other.

Nothing tells whether a kernel writes through an address. A checksum before and after the call does.
"""

from dataclasses import dataclass
from typing import NoReturn, cast

import torch

from ... import _core
from ..._arrays import torch_graphs
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import describe
from ..._base.error import Error
from .._compat import compiler, memory, tensors
from .leasing import leased_view
from .record import Exposure, StorageRecord, bytes_of, exposure_of
from .rows import chosen_rows


@dataclass(frozen=True)
class AddressToken:
    """What `data_ptr()` gives outside any call. Libraries compare addresses to tell tied weights,
    which works. Making a number of it, as a kernel needs, raises.
    """

    record: StorageRecord
    offset: int

    def __add__(self, nbytes: int) -> "AddressToken":
        return AddressToken(self.record, self.offset + nbytes)

    def _refuse(self, *_: object) -> NoReturn:
        raise Error(
            f"The weight {self.record.name} is offloaded, and has an address only while a module "
            "of its model is being called. Call remove() on the handle that hostlink.torch.offload "
            "returned, or use a clone() of the tensor.",
            "offloaded",
        )

    __index__ = __mod__ = __and__ = __sub__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse


def _add_checksum(record: StorageRecord, exposure: Exposure, index: int) -> bool:
    assert exposure.sums is not None
    ends = describe(exposure.memory), describe(exposure.sums[index])
    return _core.add_checksum(*ends, *exposure.stream)


def _watch(record: StorageRecord, exposure: Exposure) -> None:
    if exposure.is_partial:
        return
    if torch_graphs.capture_here() is None:
        if exposure.sums is None:
            exposure.sums = GPU.empty((2,), torch.int64, record.device).zero_()
            _add_checksum(record, exposure, 0)
            GPU.before_kernels(exposure.stream)
    elif record.is_written_by_kernels is not False:
        cause = "writes" if record.is_written_by_kernels else "has not run yet, and may write"
        raise Error(
            f"A kernel that takes the address of the streamed weight {record.name} {cause} it, "
            "which a graph cannot store. Run the step once before you capture it. If the kernel "
            "writes, raise device_budget until the weight is resident.",
            "capturing",
        )


def _exposed(record: StorageRecord, scope: _core.CallScope) -> Exposure:
    """Experts are there whole, and watched, until one call has left them as they were."""
    if (exposure := exposure_of(record)) is None:
        with tensors.inference_mode(False):
            chosen = chosen_rows(record, scope) if record.is_written_by_kernels is False else None
            room = leased_view(record, bytes_of(record), scope, []) if chosen is None else chosen
        exposure = Exposure(room, record.stream, scope, is_partial=chosen is not None)
        scope.exposed[record] = exposure
    return exposure


@compiler.never_traced
def address_of(record: StorageRecord) -> int | AddressToken:
    """Where the record's bytes are until the innermost call returns."""
    if (scope := _core.innermost_scope()) is None:
        return AddressToken(record, 0)
    exposure = _exposed(record, scope)
    _watch(record, exposure)
    return exposure.for_stream(record.stream).data_ptr()


def bind_storage(storage: torch.UntypedStorage, exposure: Exposure) -> None:
    for address, replacement in memory.pointing(storage, exposure.memory.data_ptr()):
        exposure.scope.patch(storage, address, replacement)


def bind(record: StorageRecord, storage: torch.UntypedStorage, scope: _core.CallScope) -> None:
    """Binds a stand-in's storage, and those of the views that are made within the scope."""
    exposure = _exposed(record, scope)
    if exposure.scope is not scope:  # A binding must end with this scope, which has the lock.
        room = exposure.for_stream(record.stream)
        exposure = Exposure(room, record.stream, scope, is_partial=exposure.is_partial)
        scope.exposed[record] = exposure
    _watch(record, exposure)
    exposure.is_bound = True
    bind_storage(storage, exposure)


@compiler.never_traced
def settle(scope: _core.CallScope) -> None:
    """Stores what kernels have written through the scope's addresses. Call it before the end."""
    watched = []
    for record, exposure in cast(dict[StorageRecord, Exposure], scope.exposed).items():
        exposure.join_streams()
        if exposure.sums is not None:
            watched.append((record, exposure, _add_checksum(record, exposure, 1)))
    for record, exposure, is_summed in watched:
        assert exposure.sums is not None
        del scope.exposed[record]
        with GPU.selecting(exposure.stream):
            GPU.before_kernels(exposure.stream)
            before, after = exposure.sums.tolist()
            is_written = before != after if is_summed else _differs(record, exposure.memory)
            record.is_written_by_kernels = is_written or bool(record.is_written_by_kernels)
            if is_written:
                record.write(record.view_of(exposure.memory))


def _differs(record: StorageRecord, memory: torch.Tensor) -> bool:
    """For a device on which hostlink runs no kernels."""
    stored = torch.empty_like(memory)
    _core.copy_one(record.view_of(stored), record.stored.values(), *record.stream)
    return not torch.equal(stored, memory)
