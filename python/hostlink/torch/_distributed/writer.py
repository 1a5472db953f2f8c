"""Writing for torch.distributed.checkpoint."""

import dataclasses
import io
import math
import os
import pickle
import secrets
import threading
import weakref
from pathlib import Path

import torch
from torch.distributed.checkpoint import FileSystemWriter
from torch.distributed.checkpoint.metadata import Metadata, MetadataIndex
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.storage import WriteResult

from ... import _core
from ..._arrays.operands import Operands
from ..._arrays.torch import FRAMEWORK
from ..._base.arguments import parse_shard_size, parse_size
from .._compat.distributed import StorageInfo
from .item_format import FILE_PREFIX, FILE_SUFFIX, header_for
from .stager import StagedState

_ALIGNMENT = 64
_coordinators: "weakref.WeakSet[CheckpointWriter]" = weakref.WeakSet()


def _size_of(item: WriteItem) -> int:
    data = item.tensor_data
    return 0 if data is None else math.prod(data.chunk.sizes) * int(data.properties.dtype.itemsize)


def _files_for(
    items: list[WriteItem], stem: str, shard_size: int | None
) -> dict[MetadataIndex, str]:
    """The name of each item's file, by its index."""
    sizes = [_size_of(item) for item in items]
    limit = shard_size or _core.usual_shard_size(sum(sizes))
    files, number, used = {}, 0, 0
    for item, size in zip(items, sizes, strict=True):
        if used > 0 and used + size > limit:
            number, used = number + 1, 0
        files[item.index], used = f"{stem}_{number}{FILE_SUFFIX}", used + size
    return files


class CheckpointWriter(FileSystemWriter):
    """The `storage_writer` of `dcp.save` and `dcp.async_save`, which also takes the snapshot.

    PyTorch's own reader opens what it writes. Whatever fails, on any rank, the folder holds the old
    checkpoint or the new one, whole.

    Args:
        path: A folder that every rank reaches.
        shard_size: As for `hostlink.save_checkpoint`, for each rank's files.
        device_budget: As for `hostlink.save_async`, for each rank.
    """

    __module__ = "hostlink.torch"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        shard_size: int | str | None = None,
        device_budget: int | str = 0,
    ) -> None:
        super().__init__(Path(path).absolute())
        self._shard_size = parse_shard_size(shard_size)
        if self._shard_size == 0:
            raise ValueError("shard_size is 0, but must be at least one byte.")
        self._device_budget = parse_size(device_budget, "device_budget")
        self._staged: list[StagedState] = []
        self._update: _core.FolderUpdate | None = None
        self._thread = threading.current_thread()
        self._note_device()

    def _note_device(self) -> None:
        """PyTorch writes on a new thread, whose current device would be 0 on every rank."""
        self._device = FRAMEWORK.current_device() if FRAMEWORK.has_streams() else None

    def stage(self, state_dict: dict[str, object]) -> dict[str, object]:
        self._note_device()
        staged = StagedState(state_dict, self._device_budget)
        self._staged.append(staged)
        return staged.state_dict

    def set_up_storage_writer(self, is_coordinator: bool, *args: object, **kwargs: object) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("With use_collectives=False no rank could commit the checkpoint.")
        super().set_up_storage_writer(is_coordinator, *args, **kwargs)

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        # PyTorch does not tell the coordinator when a save has failed on another rank.
        for writer in list(_coordinators):
            if writer._thread is threading.current_thread() or not writer._thread.is_alive():
                writer._update = None
        self._update = _core.FolderUpdate(os.fsencode(self.path), ".metadata", bool(self._staged))
        self._thread = threading.current_thread()
        _coordinators.add(self)
        stem, old = f"{FILE_PREFIX}{secrets.token_hex(4)}", self._update.old_commit
        files = [
            _files_for(plan.items, f"{stem}-{rank}", self._shard_size)
            for rank, plan in enumerate(plans)
        ]
        there = [name for name in os.listdir(self.path) if name.endswith(FILE_SUFFIX)]
        retired = [name for name in there if name.isascii() and name.encode() in old]
        self._update.announce(sorted({name for each in files for name in each.values()}), retired)
        pairs = zip(plans, files, strict=True)
        return [dataclasses.replace(plan, storage_data=own) for plan, own in pairs]

    def write_data(
        self, plan: SavePlan, planner: SavePlanner
    ) -> torch.futures.Future[list[WriteResult]]:
        staged = list(self._staged)  # Any but one are of saves that failed, or that overlap this.
        for each in staged:
            each.finished()
        del self._staged[: len(staged)]
        values = [planner.resolve_data(item) for item in plan.items]
        try:
            results = self._write(plan, values, bool(staged))
        finally:
            # PyTorch may keep the tensors until after the next save has begun.
            tensors = [each for each in values if isinstance(each, torch.Tensor)]
            for each in staged:
                if any(map(each.holds, tensors)):
                    each.snapshot.release()
        written = torch.futures.Future[list[WriteResult]]()
        written.set_result(results)
        return written

    def _write(
        self, plan: SavePlan, values: list[torch.Tensor | io.BytesIO], in_background: bool
    ) -> list[WriteResult]:
        _core.enter()
        arrays: list[object] = []
        body: object
        places: list[tuple[str, int]] = []
        results = []
        ends: dict[str, int] = {}
        for item, data in zip(plan.items, values, strict=True):
            name = plan.storage_data[item.index]
            if isinstance(data, torch.Tensor):
                header, body, size = header_for(data.dtype, tuple(data.shape)), data, data.nbytes
            else:
                header, body, size = data.getvalue(), b"", 0
            start = -(-(ends.get(name, 0) + len(header)) // _ALIGNMENT) * _ALIGNMENT
            ends[name], length = start + size, len(header) + size
            arrays += header, body
            places += (name, start - len(header)), (name, start)
            stored = StorageInfo(name, start - len(header), length)
            results.append(WriteResult(item.index, length, stored))
        operands = Operands(arrays, None, device=self._device)
        files: dict[str, list[tuple[int, _core.View]]] = {name: [] for name in ends}
        for index, (name, offset) in enumerate(places):
            files[name].append((offset, operands.view(index)))
        _core.write_files(os.fsencode(self.path), files, in_background, *operands.order.ready())
        return results

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        if self._update is None or self._thread is not threading.current_thread():
            raise RuntimeError("The writer began another save. Give each a writer of its own.")
        update, self._update = self._update, None
        stored = {each.index: each.storage_data for own in results for each in own}
        whole = dataclasses.replace(metadata, storage_data=stored, storage_meta=self.storage_meta())
        try:
            update.commit(pickle.dumps(whole))
        finally:
            del update  # A traceback must not keep the folder locked.
