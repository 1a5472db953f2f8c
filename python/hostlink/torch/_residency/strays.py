"""Finds tensors that nobody gave to `park`, and whose memory it is about to take."""

import contextlib
import gc
from collections.abc import Iterator, Sequence

import torch

from .._compat import tensors
from .._inventory import StorageEntry, is_over_a_storage


def every_tensor() -> Iterator[tuple[torch.Tensor, torch.UntypedStorage]]:
    """Those that the garbage collector knows. It takes tens of milliseconds."""
    objects = gc.get_objects()
    kinds = set(filter(is_over_a_storage, set(map(type, objects))))
    for each in [each for each in objects if type(each) in kinds]:
        with contextlib.suppress(RuntimeError):  # It has no storage, as a sparse tensor has none.
            yield each, torch.Tensor.untyped_storage(each)


def has_other_tensors(*sharing: torch.Tensor) -> bool:
    """Whether any tensor but these and their bases has the storage that they share."""
    known = {id(each) for one in sharing for each in (one, tensors.base_of(one))} - {id(None)}
    return tensors.use_count(sharing[0].untyped_storage()) > len(known) + 1


def _has_unknown_tensors(entry: StorageEntry) -> bool:
    """Each C++ tensor holds its storage once, and so does the storage's Python object."""
    known = {id(each) for each in entry.tensors if is_over_a_storage(type(each))}
    return tensors.use_count(entry.storage) > len(known) + 1


def add_strays(entries: Sequence[StorageEntry]) -> None:
    """Adds to each entry the views of its storage that the inventory did not meet."""
    shared = {id(each.storage): each for each in entries if _has_unknown_tensors(each)}
    known = {id(tensor) for each in shared.values() for tensor in each.tensors}
    for tensor, storage in every_tensor() if shared else ():
        if id(storage) in shared and id(tensor) not in known:
            shared[id(storage)].tensors.append(tensor)
