"""Reading for torch.distributed.checkpoint."""

import dataclasses
import functools
import itertools
import math
import os
from typing import Any

import torch
from torch.distributed.checkpoint import FileSystemReader
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem

from ... import _core
from ..._arrays.entry import Entry
from ..._arrays.torch_tensors import describe, from_torch, to_torch
from ..._base.messages import naming
from ..._transfer.copy import copy
from .item_format import FILE_PREFIX


class CheckpointReader(FileSystemReader):
    """The `storage_reader` of `dcp.load`, which reads only each rank's own bytes.

    What a `CheckpointWriter` wrote goes straight into the tensors. PyTorch's reader takes the rest.
    """

    __module__ = "hostlink.torch"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)

    def set_up_storage_reader(self, metadata: Metadata, *args: Any, **kwargs: Any) -> None:
        super().set_up_storage_reader(metadata, *args, **kwargs)
        self._tensors = metadata.state_dict_metadata

    def _entry_for(self, request: ReadItem, file: _core.View) -> Entry:
        index, stored = request.storage_index, self.storage_data[request.storage_index]
        saved = self._tensors[index.fqn]
        assert isinstance(saved, TensorStorageMetadata)
        (shape,) = [each.sizes for each in saved.chunks if each.offsets == index.offset]
        dtype = saved.properties.dtype
        start = stored.offset + stored.length - math.prod(shape) * dtype.itemsize
        chunk = Entry(_core.entry_within(file, start, from_torch(dtype), shape, ()))
        ranges = zip(request.storage_offsets, request.lengths, strict=True)
        return chunk[tuple(slice(first, first + count) for first, count in ranges)]

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        open_file = functools.cache(lambda name: _core.open_bytes(os.fsencode(self.path / name)))
        others, ours, entries, targets = [], [], [], []
        for request in plan.items:
            name = self.storage_data[request.storage_index].relative_path
            if request.type != LoadItemType.TENSOR or not name.startswith(FILE_PREFIX):
                others.append(request)
                continue
            with naming((None, request.storage_index.fqn)):
                entries.append(self._entry_for(request, open_file(name)))
            ours.append(request)
            targets.append(planner.resolve_tensor(request).detach())
        _fill(targets, entries)
        for request, target in zip(ours, targets, strict=True):
            planner.commit_tensor(request, target)
        return super().read_data(dataclasses.replace(plan, items=others), planner)


def _fill(targets: list[torch.Tensor], entries: list[Entry]) -> None:
    """Tied tensors are read one after another, and any type converts as in `copy_`."""
    pairs = _core.overlaps([describe(each) for each in targets])
    shared = {index for pair in pairs for index in pair}
    alone = [
        index in shared or from_torch(target.dtype) != entry._view.dtype
        for index, (target, entry) in enumerate(zip(targets, entries, strict=True))
    ]
    together = [index for index, apart in enumerate(alone) if not apart]
    copy([targets[index] for index in together], [entries[index] for index in together])
    for target, entry in itertools.compress(zip(targets, entries, strict=True), alone):
        values = torch.empty(entry.shape, dtype=to_torch(entry._view.dtype), device=target.device)
        copy(values, entry)
        target.copy_(values)
