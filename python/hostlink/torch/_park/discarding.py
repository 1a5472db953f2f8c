"""Decides which of the tensors that were given as `discard` can be dropped with no copy."""

import torch

from ..._arrays.torch_tensors import has_no_gaps
from .._compat import tensors
from .._inventory import Inventory, Role, StorageEntry
from .layout import without


def _covers(storage: StorageEntry) -> bool:
    """Whether the entry's tensors have every byte of their storage."""
    spans = []
    for each in storage.tensors:
        is_plain = each.layout is torch.strided and not hasattr(each, "__tensor_flatten__")
        if is_plain and has_no_gaps(each):
            start = int(each.storage_offset()) * each.itemsize
            spans.append((start, start + each.nbytes))
    return not without((0, storage.nbytes), spans)


def discard_among(discarded: Inventory, entries: list[StorageEntry]) -> set[StorageEntry]:
    """The `entries` to drop. Any other tensor to discard is zeroed now, and parked like the rest.

    A storage that is only partly discarded has values that matter too.
    """
    by_storage = {id(each.storage): each for each in entries}
    dropped, zeroed = set(), []
    for each in discarded.storages:
        entry = by_storage.get(id(each.storage))
        is_weight = entry and any(user.role is Role.PARAMETER for user in entry.users)
        if is_weight and all(user.role in (Role.ATTRIBUTE, Role.HELD) for user in each.users):
            continue  # An object to discard merely refers to it.
        if entry and entry.address and _covers(each):
            dropped.add(entry)
        elif each.is_on_device:
            zeroed += [user.tensor for user in each.users]
    for tensor in zeroed:
        with tensors.inference_mode(True), tensors.with_torch_function():
            tensor.detach().zero_()
    return dropped
