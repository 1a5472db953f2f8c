"""Writing for torch.distributed.checkpoint."""

import contextlib
import io
import os
import pickle
import secrets
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch.distributed.checkpoint import DefaultSavePlanner, FileSystemWriter
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.storage import WriteResult

from ... import _core
from ..._arrays.operands import Operands
from ..._arrays.torch import FRAMEWORK
from ..._base.arguments import parse_shard_size, parse_size
from .._compat.distributed import METADATA_VERSION, StorageInfo
from .item_format import ELEMENTS, FILE_PREFIX, FILE_SUFFIX, frame_for
from .planners import keeps_methods
from .stager import StagedState

_ALIGNMENT = 64
_coordinators: "weakref.WeakSet[CheckpointWriter]" = weakref.WeakSet()


class _Item(NamedTuple):
    """The bytes of one `WriteItem`: a head, a plain tensor if it is one, and a tail."""

    head: bytes
    tensor: torch.Tensor | None = None
    tail: bytes = b""

    @property
    def length(self) -> int:
        return len(self.head) + (0 if self.tensor is None else self.tensor.nbytes) + len(self.tail)


def _is_states_own(tensor: torch.Tensor, planner: SavePlanner, item: WriteItem) -> bool:
    """Any other tensor may be a buffer that the planner fills again for the next item."""
    hooks = ("resolve_data", "lookup_object", "transform_object")
    if keeps_methods(planner, DefaultSavePlanner, *hooks):
        return True
    with contextlib.suppress(LookupError, ValueError):
        if isinstance(planner, DefaultSavePlanner):
            return DefaultSavePlanner.lookup_object(planner, item.index) is tensor
    return False


def _resolved(item: WriteItem, planner: SavePlanner) -> _Item:
    data = planner.resolve_data(item)
    if not isinstance(data, torch.Tensor):
        return _Item(data.getvalue())
    if not FRAMEWORK.is_whole(data):
        saved = io.BytesIO()
        torch.save(data.detach().cpu(), saved)
        return _Item(saved.getvalue())
    if not _is_states_own(data, planner, item):
        data = data.detach().to("cpu", copy=True)
    head, tail = frame_for(data.dtype, tuple(data.shape))
    return _Item(head, data, tail)


def _places_for(items: list[_Item], shard_size: int | None) -> list[StorageInfo]:
    """The rank names its own files, since a planner that caches plans would drop new names."""
    limit = shard_size or _core.usual_shard_size(sum(each.length for each in items))
    stem, places, number, end = FILE_PREFIX + secrets.token_hex(8), [], 0, 0
    for item in items:
        if end > 0 and end + item.length > limit:
            number, end = number + 1, 0
        offset = end + -(end + len(item.head)) % _ALIGNMENT
        places.append(StorageInfo(f"{stem}_{number}{FILE_SUFFIX}", offset, item.length))
        if item.tensor is not None:
            elements = len(item.head), item.tensor.dtype, tuple(item.tensor.shape)
            setattr(places[-1], ELEMENTS, elements)
        end = offset + item.length
    return places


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
        self._folder = Path(self.path)
        self._staged_folder: Path | None = None
        self._in_background = False
        self._note_device()

    def _note_device(self) -> None:
        """PyTorch writes on a new thread, whose current device would be 0 on every rank."""
        self._device = FRAMEWORK.current_device() if FRAMEWORK.has_streams() else None

    @contextlib.contextmanager
    def _telling_of_failure(self) -> Iterator[None]:
        """A failure in the background otherwise reaches only a future, which nobody may ask."""
        try:
            yield
        except Exception as failure:
            if self._in_background:
                message = f"hostlink: The background save to {self._folder} failed. {failure}"
                print(message, file=sys.stderr, flush=True)
            raise

    def stage(self, state_dict: dict[str, object]) -> dict[str, object]:
        self._note_device()
        staged = StagedState(state_dict, self._device_budget)
        self._staged.append(staged)
        self._staged_folder = Path(os.path.realpath(self.path))
        return staged.state_dict

    def set_up_storage_writer(self, is_coordinator: bool, *args: object, **kwargs: object) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("With use_collectives=False no rank could commit the checkpoint.")
        super().set_up_storage_writer(is_coordinator, *args, **kwargs)
        # A link may be pointed elsewhere while the save runs.
        self._folder = self._staged_folder or Path(os.path.realpath(self.path))
        self._in_background, self._staged_folder = self._staged_folder is not None, None

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        # PyTorch does not tell the coordinator when a save has failed on another rank.
        for writer in list(_coordinators):
            if writer._thread is threading.current_thread() or not writer._thread.is_alive():
                writer._update = None
        with self._telling_of_failure():
            folder = os.fsencode(self._folder)
            self._update = _core.FolderUpdate(folder, ".metadata", FILE_PREFIX, self._in_background)
        self._thread = threading.current_thread()
        _coordinators.add(self)
        return plans

    def write_data(
        self, plan: SavePlan, planner: SavePlanner
    ) -> torch.futures.Future[list[WriteResult]]:
        staged = list(self._staged)  # Any but one are of saves that failed, or that overlap this.
        for each in staged:
            each.finished()
        del self._staged[: len(staged)]
        with self._telling_of_failure():
            items = [_resolved(item, planner) for item in plan.items]
            try:
                results = self._write(plan, items)
            finally:
                # PyTorch may keep the tensors until after the next save has begun.
                tensors = [each.tensor for each in items if each.tensor is not None]
                for each in staged:
                    if any(map(each.holds, tensors)):
                        each.snapshot.release()
        written = torch.futures.Future[list[WriteResult]]()
        written.set_result(results)
        return written

    def _write(self, plan: SavePlan, items: list[_Item]) -> list[WriteResult]:
        _core.enter()
        arrays = [b"" if part is None else part for item in items for part in item]
        operands = Operands(arrays, None, device=self._device)
        files: dict[str, list[tuple[str, int, list[_core.View]]]] = {}
        results = []
        places = _places_for(items, self._shard_size)
        for number, (planned, place) in enumerate(zip(plan.items, places, strict=True)):
            views = [operands.view(3 * number + part) for part in range(3)]
            name = planned.index.fqn.encode(errors="replace").decode()
            files.setdefault(place.relative_path, []).append((name, place.offset, views))
            results.append(WriteResult(planned.index, place.length, place))
        folder = os.fsencode(self._folder)
        _core.write_files(folder, files, self._in_background, *operands.order.ready())
        return results

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        if self._update is None or self._thread is not threading.current_thread():
            raise RuntimeError("The writer began another save. Give each a writer of its own.")
        update, self._update = self._update, None
        stored = {each.index: each.storage_data for own in results for each in own}
        metadata.storage_data, metadata.storage_meta = stored, self.storage_meta()
        if METADATA_VERSION is not None:
            metadata.version = METADATA_VERSION
        created = sorted({each.relative_path for each in stored.values()})
        try:
            with self._telling_of_failure():
                update.commit(pickle.dumps(metadata), created, FILE_SUFFIX)
        finally:
            del update  # A traceback must not keep the folder locked.
