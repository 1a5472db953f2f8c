"""Memory whose addresses stay the same through `park` and `resume`."""

import contextlib
import weakref
from collections.abc import Iterator

from ... import _core
from ..._arrays import torch_graphs, torch_pools
from ..._arrays.streams import parse_device
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._base.arguments import PAGEABLE
from ..._base.undoing import Unfinished, undoing
from .._compat.tensors import without_torch_function
from .._inventory import Inventory, StorageEntry
from .._residency.guards import ParkedRecord, refuse_parked
from .._residency.parking import Held, Holding
from .._residency.record import record_in, refuse_capture
from .handle import resume_all
from .park import inventory_of, movable_in, park_entries

_BATCH_BYTES = 1 << 30
"""What `stabilize` moves at a time: fewer waits for the device, against host memory."""

_stranded = weakref.WeakSet[torch_graphs.Absence]()
"""The absences of storages that a failed `stabilize` parked. Another call of it resumes those."""


@contextlib.contextmanager
def stable_memory(*, device: object = None) -> Iterator[None]:
    """Tensors and CUDA graphs that are made in this block keep their addresses when parked.

    A graph over them can then be replayed after `resume`, and its own pool is parked with them. The
    block covers every thread. Legacy CUDA IPC, which `torch.multiprocessing` uses, cannot share
    these tensors.

    Args:
        device: As for `hostlink.to_device`. None is the current device.

    Raises:
        hostlink.Error: The driver has no virtual memory, or PyTorch's allocator has no pools.
    """
    _core.enter()
    number = parse_device(device)
    number = GPU.current_device() if number is None else _core.choose_device(number)
    GPU.require_stable_memory(number)
    refuse_capture("made stable")
    torch_graphs.watch_compiled_graphs()
    # Stable memory cannot use what PyTorch has cached, nor ordinary memory what the block leaves.
    _core.beside_captures(number, FRAMEWORK.release_cache)
    with torch_pools.block_on(number):
        yield
    _core.beside_captures(number, FRAMEWORK.release_cache)


def _batches_of(entries: list[StorageEntry]) -> Iterator[list[StorageEntry]]:
    batch: list[StorageEntry] = []
    size = 0
    for each in sorted(entries, key=lambda each: (each.device, each.address)):
        if batch and (size >= _BATCH_BYTES or each.device != batch[0].device):
            yield batch
            batch, size = [], 0
        batch.append(each)
        size += each.nbytes
    yield from [batch] if batch else []


def _held_of(batch: list[StorageEntry]) -> list[Held]:
    pairs = ((each.storage, record_in(each.storage)) for each in batch)
    return [Held(storage, record) for storage, record in pairs if isinstance(record, ParkedRecord)]


def _move(batch: list[StorageEntry]) -> None:
    """Through the host, so that the device needs no room for a second copy."""

    def move() -> None:
        parked = park_entries(Inventory(), batch, Inventory(), Holding(PAGEABLE, True, False))
        for each in _held_of(batch):
            each.record.origin = None
        with torch_pools.block_on(batch[0].device):
            parked.resume()

    def move_back() -> None:
        parked = [each for each in _held_of(batch) if not each.record.is_resident]
        _stranded.update(each.record.absence for each in parked)
        resume_all(parked, [], False)

    outcome = "Every tensor has its values, and some are parked."
    undoing(move, move_back, Unfinished("stabilize", outcome, "parked"))


def stabilize(*things: object) -> None:
    """Moves existing tensors into stable memory, as if they had been made in `stable_memory()`.

    They stay the same objects, with their values, ties and views. Their addresses change this once,
    so capture graphs afterwards. If the call fails, every tensor has its values, and some may have
    moved. If the GPU then refuses to take the others back, they stay parked until the call is made
    again.

    Args:
        things: As for `park`.

    Raises:
        hostlink.Error: As for `stable_memory`, or something is parked.
    """
    _core.enter()
    inventory = inventory_of(things, "made stable")
    refuse_capture("made stable")
    with without_torch_function():
        entries, _ = movable_in(inventory)
        parked = _held_of([each for each in entries if not each.address])
        if not all(each.record.absence in _stranded for each in parked):
            refuse_parked("tensor")
        for device in {each.device for each in entries}:
            GPU.require_stable_memory(device)
        for batch in _batches_of([each for each in entries if not _core.is_stable(each.address)]):
            _move(batch)
