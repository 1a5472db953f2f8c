"""Takes what a framework gives to `torch.save` and to safetensors, and writes it later.

All of one checkpoint's tensors go into one snapshot. The rest of each object is pickled at once.
"""

import io
import os
import pickle
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from ... import _core
from ..._arrays.operands import Operands
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import PLAIN, describe, is_just_its_bytes
from ..._base.patches import Function
from ..._files.save import save
from .._compat import serialization, tensors
from .._residency.layout import Layout, layout_of
from .._residency.record import Residency, StorageRecord
from .._residency.stored_tensor import StoredTensor, StreamedTensor, user_attributes


class _Reference(NamedTuple):
    """A tensor, by the number of its storage in the snapshot."""

    storage: int
    layout: Layout
    is_parameter: bool
    requires_grad: bool


def _can_stage(value: object) -> bool:
    if isinstance(value, StoredTensor):
        return getattr(value, "plain_class", None) is None
    if type(value) not in PLAIN or not isinstance(value, torch.Tensor):
        return False
    return is_just_its_bytes(value) and (value.is_cuda or value.is_cpu) and value.numel() > 0


def write_pickle(value: object, path: str, **options: Any) -> None:
    """`torch.save`, but a full disk raises `OSError`."""
    with open(path, "wb") as file:
        try:
            torch.serialization.save(value, file, **options)
        except RuntimeError as failure:
            raise failure.__context__ or failure from None
        file.flush()
        os.fsync(file.fileno())


class StagedFiles:
    """Add the files, call `take_snapshot`, and then `write` or `discard` on any thread."""

    def __init__(self) -> None:
        self._sources: list[torch.Tensor | StorageRecord] = []
        self._numbers: dict[int, int] = {}  # By the id of a storage or a record, which is kept.
        self._kept: list[object] = []
        self._references: dict[int, tuple[int, _Reference, dict[str, object]]] = {}
        self._made: dict[int, torch.Tensor] = {}
        self._writes: list[Callable[[], None]] = []
        self._snapshot: _core.Snapshot | None = None

    def _new_source(self, tensor: torch.Tensor) -> torch.Tensor | StorageRecord:
        if not isinstance(tensor, StoredTensor):
            return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        record = tensor.record  # Stored values never change, so the snapshot shares them.
        return StorageRecord(record.stored.clone(), record.device, Residency.STREAMED, record.name)

    def _refer_to(self, tensor: torch.Tensor) -> tuple[int, _Reference, dict[str, object]]:
        if id(tensor) not in self._references:
            owner = tensor.record if isinstance(tensor, StoredTensor) else tensor.untyped_storage()
            self._kept += tensor, owner
            if self._numbers.setdefault(id(owner), len(self._sources)) == len(self._sources):
                self._sources.append(self._new_source(tensor))
            traits = isinstance(tensor, nn.Parameter), tensor.requires_grad
            own = _Reference(self._numbers[id(owner)], layout_of(tensor), *traits)
            self._references[id(tensor)] = id(tensor), own, user_attributes(tensor)
        return self._references[id(tensor)]

    def _rebuild(self, saved: tuple[int, _Reference, dict[str, object]]) -> torch.Tensor:
        identity, (number, layout, is_parameter, requires_grad), attributes = saved
        if identity not in self._made:
            if isinstance(source := self._sources[number], StorageRecord):
                tensor: torch.Tensor = StreamedTensor.over(source, layout)
                vars(tensor).update({tensors.PARAMETER_MARK: True} if is_parameter else {})
            else:
                tensor = source.new_empty(0, dtype=layout.dtype)
                tensor.set_(source.untyped_storage(), layout.offset, layout.shape, layout.strides)
                tensor = nn.Parameter(tensor, False) if is_parameter else tensor
            vars(tensor).update(attributes)
            self._made[identity] = torch.Tensor.requires_grad_(tensor, requires_grad)
        return self._made[identity]

    def _frozen(self, value: object) -> Callable[[], Any]:
        """What gives a copy of the value as it is now, over the snapshot's tensors."""

        def identify(each: Any) -> object:
            return self._refer_to(each) if _can_stage(each) else None

        pickler = type("Pickler", (pickle.Pickler,), {"persistent_id": staticmethod(identify)})
        rebuild = {"persistent_load": staticmethod(self._rebuild)}
        unpickler = type("Unpickler", (pickle.Unpickler,), rebuild)
        pickler(pickled := io.BytesIO()).dump(value)
        return lambda: unpickler(io.BytesIO(pickled.getvalue())).load()

    def add_pickle(self, value: object, path: str, **options: object) -> None:
        """In place of `torch.save`. A value with no tensors is written now."""
        count = len(self._references)
        frozen = self._frozen(value)
        if count == len(self._references) and not isinstance(value, Mapping):
            write_pickle(value, path, **options)
        else:
            self._writes.append(lambda: write_pickle(frozen(), path, **options))

    def add_safetensors(
        self,
        original: Function,
        named: Mapping[str, torch.Tensor],
        path: str,
        metadata: dict[str, str] | None,
    ) -> None:
        """In place of `save_file`, which keeps every other thread from running."""
        if not all(_can_stage(each) or FRAMEWORK.is_whole(each) for each in named.values()):
            original(named, path, metadata=metadata)
            return
        frozen = self._frozen((dict(named), metadata))

        def write() -> None:
            staged, own = frozen()
            save(path, staged, metadata=own)

        self._writes.append(write)

    def take_snapshot(self) -> None:
        """The tensors may be changed as soon as it returns."""
        found = {at: own for at, own in enumerate(self._sources) if isinstance(own, torch.Tensor)}
        order = Operands(list(found.values()), None).order
        self._stream = order.ready()
        views = list(map(describe, found.values()))
        self._snapshot, memory, places = _core.take_snapshot(views, *self._stream)
        order.release(self._snapshot.taking)
        for (number, source), place in zip(found.items(), places, strict=True):
            staged = self._sources[number] = torch.from_numpy(memory[place : place + len(source)])
            serialization.tag_storage(staged.untyped_storage(), str(source.device))
        self._kept.clear()
        self._references.clear()

    def write(self) -> None:
        assert self._snapshot is not None
        self._snapshot.taking.wait()
        with GPU.selecting(self._stream):  # Another GPU would get a context.
            for each in self._writes:
                each()

    def discard(self) -> None:
        """Lets the next snapshot have this one's memory."""
        for each in (self._writes, self._sources, self._made):
            each.clear()
        if self._snapshot is not None:
            self._snapshot.release()


def sync(path: str) -> None:
    """Has a file's contents, or a folder's names, reach the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
