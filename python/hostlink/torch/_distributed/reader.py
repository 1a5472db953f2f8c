"""Reading for torch.distributed.checkpoint."""

import contextlib
import dataclasses
import io
import itertools
import os
import pickle
import traceback
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch.distributed.checkpoint import CheckpointException, DefaultLoadPlanner, FileSystemReader
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem

from ... import _core
from ..._arrays.entry import Entry
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_tensors import describe, from_torch, to_torch
from ..._base import dtypes
from ..._base.messages import naming
from ..._transfer.copy import copy
from .._compat.distributed import StorageInfo
from .item_format import (
    ELEMENTS,
    FILE_PREFIX,
    FIRST_FILE_PREFIX,
    Elements,
    elements_in_first_format,
)
from .planners import keeps_methods


class _Files(contextlib.ExitStack):
    """The .distcp files of one load, each opened once."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._views: dict[str, _core.View] = {}
        self._last_stream: BinaryIO | None = None

    def _entry(self, stored: StorageInfo, start: int, dtype: int, shape: tuple[int, ...]) -> Entry:
        if (name := stored.relative_path) not in self._views:
            path = os.fsencode(self._folder / name)
            self._views[name] = _core.open_bytes(path, name.startswith(FILE_PREFIX))
        return Entry(_core.entry_within(self._views[name], stored.offset + start, dtype, shape, ()))

    def _stream_of(self, name: str) -> BinaryIO:
        if self._last_stream is None or self._last_stream.name != str(self._folder / name):
            self.close()
            self._last_stream = self.enter_context(open(str(self._folder / name), "rb"))  # noqa: SIM115
        return self._last_stream

    def elements_of(self, stored: StorageInfo) -> Entry | None:
        """None for an item that only `torch.load` can read, such as a tensor subclass."""
        if stored.relative_path.startswith(FIRST_FILE_PREFIX):
            found = elements_in_first_format(self._stream_of(stored.relative_path), stored.offset)
        elif hasattr(stored, ELEMENTS):
            found = Elements(*getattr(stored, ELEMENTS))
        else:
            return None
        return self._entry(stored, found.start, from_torch(found.dtype), found.shape)

    def bytes_of(self, stored: StorageInfo) -> io.BytesIO:
        values = np.empty(stored.length, np.uint8)
        entry = self._entry(stored, 0, dtypes.named("uint8"), (stored.length,))._view
        _core.read_on_host([_core.view_like(values, values.ctypes.data, entry)], [entry])
        return io.BytesIO(values.data)


def _part_for(request: ReadItem) -> tuple[slice, ...]:
    ranges = zip(request.storage_offsets, request.lengths, strict=True)
    return tuple(slice(first, first + count) for first, count in ranges)


def _gives_own_tensors(planner: LoadPlanner) -> bool:
    """Any other planner may resolve every request to one buffer, which it empties at commit."""
    return keeps_methods(planner, DefaultLoadPlanner, "resolve_tensor", "commit_tensor")


def _metadata_in(contents: bytes, path: Path) -> Metadata:
    is_checked = _core.check_with_footer(os.fsencode(path), contents)
    unread = io.BytesIO(contents)
    try:
        metadata: Metadata = pickle.load(unread)
    except Exception as failure:  # A damaged pickle can raise anything.
        raise ValueError(f"{path}: It is damaged, or cannot be unpickled: {failure}") from failure
    if not is_checked and unread.read(1):
        raise ValueError(f"{path}: It is damaged at its end, where its checksum was.")
    return metadata


class CheckpointReader(FileSystemReader):
    """The `storage_reader` of `dcp.load`, which reads only the chunks that each rank needs.

    What a `CheckpointWriter` wrote goes straight into the tensors, and is checked against its
    checksums. PyTorch's reader takes the rest.
    """

    __module__ = "hostlink.torch"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self._folder, self._identity = Path(self.path), 0

    def read_metadata(self, *args: object, **kwargs: object) -> Metadata:
        self._folder = Path(os.path.realpath(self.path))
        path = self._folder / ".metadata"
        if not path.exists():  # Each rank may have metadata of its own.
            return super().read_metadata(*args, **kwargs)
        contents = path.read_bytes()
        try:
            metadata = _metadata_in(contents, path)
        except ValueError as failure:
            # PyTorch hides any Exception from here behind "metadata is None", and this is none.
            rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
            where = traceback.extract_tb(failure.__traceback__)
            raise CheckpointException("read", {rank: (failure, where)}) from failure
        metadata.storage_meta = getattr(metadata, "storage_meta", None) or StorageMeta()
        metadata.storage_meta.load_id = self.load_id
        self._identity = zlib.crc32(contents)
        return metadata

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return dataclasses.replace(plan, storage_data=self._identity)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if len({plan.storage_data for plan in plans}) > 1:
            raise RuntimeError(
                f"The ranks found different checkpoints in {self.path}, as when a save replaces "
                "one during a load. Load again."
            )
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        others: list[ReadItem] = []
        direct: list[tuple[ReadItem, Entry]] = []
        with _Files(self._folder) as files:
            for request in plan.items:
                stored = self.storage_data[request.storage_index]
                if not stored.relative_path.startswith((FILE_PREFIX, FIRST_FILE_PREFIX)):
                    others.append(request)
                    continue
                with naming((None, request.storage_index.fqn)):
                    if request.type != LoadItemType.TENSOR:
                        planner.load_bytes(request, files.bytes_of(stored))
                    elif (entry := files.elements_of(stored)) is not None:
                        direct.append((request, entry[_part_for(request)]))
                    else:
                        whole = torch.load(files.bytes_of(stored), "cpu", weights_only=True)
                        _commit_part_of(whole, request, planner)
        for some in [direct] if _gives_own_tensors(planner) else ([each] for each in direct):
            targets = [planner.resolve_tensor(request).detach() for request, _ in some]
            _fill(targets, [entry for _, entry in some])
            for (request, _), target in zip(some, targets, strict=True):
                planner.commit_tensor(request, target)
        return super().read_data(dataclasses.replace(plan, items=others), planner)


def _commit_part_of(whole: torch.Tensor, request: ReadItem, planner: LoadPlanner) -> None:
    for axis, part in enumerate(_part_for(request)):
        if part.stop - part.start < whole.shape[axis]:
            whole = whole.narrow(axis, part.start, part.stop - part.start)
    target = planner.resolve_tensor(request).detach()
    target.copy_(whole)
    planner.commit_tensor(request, target)


def _fill(targets: list[torch.Tensor], entries: list[Entry]) -> None:
    """Tied tensors are read one after another, and any type or class converts as in `copy_`."""
    alone = [
        not FRAMEWORK.is_whole(target) or from_torch(target.dtype) != entry._view.dtype
        for target, entry in zip(targets, entries, strict=True)
    ]
    plain = [index for index, each in enumerate(targets) if FRAMEWORK.is_whole(each)]
    for group in _core.overlap_groups([describe(targets[index]) for index in plain]):
        for at in group:
            alone[plain[at]] = True
    together = [index for index, apart in enumerate(alone) if not apart]
    copy([targets[index] for index in together], [entries[index] for index in together])
    for target, entry in itertools.compress(zip(targets, entries, strict=True), alone):
        if target.shape != entry.shape:
            raise ValueError(
                f"The checkpoint has shape {entry.shape}, and a tensor {target.shape}."
            )
        values = torch.empty(entry.shape, dtype=to_torch(entry._view.dtype), device=target.device)
        copy(values, entry)
        target.copy_(values)
