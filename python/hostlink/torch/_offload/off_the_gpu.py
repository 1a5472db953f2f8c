"""Has Transformers or diffusers load a model, of which only a little is on the GPU at any time.

The library is given stand-ins over the files' entries, and most become parameters as they are, with
no byte read. What it converts or quantizes it does on the GPU, as for a resident model, and the
results go to the store whenever a batch has gathered.
"""

import contextvars
import functools
import itertools
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from ... import _core
from ..._arrays.entry import Entry
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import from_torch
from ..._base.error import Error
from ..._files.new_arrays import NewArrays
from ..._transfer.move import to_device
from .._compat import tensors
from .._loading.pretrained.libraries import load_with
from .._loading.pretrained.read_ahead import entries_by_file
from .._loading.pretrained.start import Index, Start
from .._residency.gradients import SMALL_BYTES
from .._residency.joining import is_loading
from .._residency.layout import layout_of
from .._residency.module_calls import prepare_classes
from .._residency.record import Residency, StorageRecord
from .._residency.stored_tensor import StoredTensor, StreamedTensor, has_stand_in
from .._residency.streamer import WeightStreamer
from . import intake, moves
from .arrangement import arranging
from .budget import default_share
from .weights import Weight, groups_of, is_in_file, size_of, weights_in

_SPARE_BYTES = 1 << 30
"""Host memory that packing leaves to the rest of the program, at the least."""
_SPARE_SHARE = 0.15
"""Of the memory that was available. The page cache needs it for the weights that stay in files."""
_PACKED_SHARE = 0.67
"""What packing leaves of weights in bfloat16."""


def _has_gathered_weights(model: nn.Module) -> bool:
    """Asking this first spares most inventories of a model whose weights all stay in its files."""
    large_buffers = (each for each in model.buffers() if each.nbytes >= SMALL_BYTES)
    weights = itertools.chain(model.parameters(), large_buffers)
    return not all(each.is_meta or has_stand_in(each) for each in weights)


class _InFiles:
    """A model's files, whose tensors are taken one at a time."""

    fits = False

    def __init__(self, files: list[str], owner: "OffTheGpu", is_quantized: bool) -> None:
        self.entries = entries_by_file(files, owner.is_stale)
        self._owner, self._is_quantized = owner, is_quantized

    def take(self, file: str, name: str, dtype: torch.dtype | None) -> torch.Tensor:
        entry = self.entries[file][name]
        template = FRAMEWORK.template(entry)
        is_kept = dtype in (None, template.dtype) or not template.is_floating_point()
        # A quantizer makes tensors of its own classes, which need memory.
        if is_kept and not self._is_quantized and entry.is_row_major and entry.size:
            self._owner.before_reading(entry.nbytes)  # The library may yet make a copy of it.
            return self._owner.stand_in_for(entry, name)
        tensor = self._owner.upload(Entry(entry))
        self._owner.origins[tensor.untyped_storage()] = entry
        return tensor

    def close(self) -> None:
        pass


class OffTheGpu(Start):
    """One call of `from_pretrained` with a budget.

    Attributes:
        origins: The file's entry that each storage was read from.
    """

    takes_turns = True

    def __init__(
        self, budget: int | None, streamer: WeightStreamer, reserve: _core.PageReserve | None = None
    ) -> None:
        """A `reserve` is for a caller that will call `pack_from_files`."""
        super().__init__(streamer.device, is_automatic=False)
        self.origins = WeakIdKeyDictionary()
        self._options, self._batch_bytes = streamer.options, intake.batch_bytes(budget)
        self._spare_bytes = max(_SPARE_BYTES, int(_SPARE_SHARE * _core.available_memory()))
        self._model: nn.Module | None = None
        self._gathered = 0
        self._budget, self._reserve, self._bytes_in_files = budget, reserve, 0

    def load(self, cls: Any, name_or_path: object, options: dict[str, object]) -> Any:
        """What `cls.from_pretrained` returns. Nothing streams its stored weights yet."""
        context = contextvars.copy_context()
        context.run(is_loading.set, True)
        is_tracking = torch.is_grad_enabled()
        with tensors.inference_mode(False):  # An inference tensor cannot be given other memory.
            tensors.set_grad_enabled(is_tracking)
            return context.run(load_with, cls, name_or_path, options, self)

    def decline(self, reason: str) -> None:
        raise Error(
            f"hostlink cannot start this model within a device_budget, since {reason}. Load it on "
            "the host, and give it to hostlink.torch.offload.",
            "unsupported",
        )

    def read(
        self, files: list[str], dtype: torch.dtype | None, index: Index | None, is_quantized: bool
    ) -> None:
        self.begin_model(index)
        if all(file.endswith(".safetensors") for file in files):
            self.reading = _InFiles(files, self, is_quantized)
            if not is_quantized:
                self._reserve_for(self.reading, dtype)

    def _reserve_for(self, files: _InFiles, dtype: torch.dtype | None) -> None:
        """Has the memory that packing will take faulted in while the library builds the model."""
        entries = (each for file in files.entries.values() for each in file.values())
        kept = (each for each in entries if dtype is None or each.dtype == from_torch(dtype))
        self._bytes_in_files += sum(each.nbytes for each in kept)
        budget = self._budget or default_share(GPU.free_bytes(self.device))
        packed = int(_PACKED_SHARE * (self._bytes_in_files - budget))
        # The reserve must not take the room that `_has_room_for` asks about.
        if self._reserve and 0 < 2 * packed < _core.available_memory() - self._spare_bytes:
            self._reserve.fill(packed, self.device)

    def upload(self, tensor: torch.Tensor | Entry) -> torch.Tensor:
        self.before_reading(tensor.nbytes)
        given = tensor.detach() if isinstance(tensor, torch.Tensor) else tensor
        moved: torch.Tensor = to_device(given, device=self.device, framework="torch")
        return moved

    def warm_up(self, original: object, *args: object, **kwargs: object) -> None:
        """The library would reserve the whole model's size."""

    def stand_in_for(self, entry: _core.View, name: str) -> StoredTensor:
        stored = _core.StoredArray(entry, *self._options)
        record = StorageRecord(stored, self.device, Residency.STREAMED, name)
        return StreamedTensor.over(record, layout_of(FRAMEWORK.template(entry)))

    def filling(self, model: nn.Module) -> None:
        if model is not self._model:
            self.store_gathered()
            prepare_classes(model.modules())
        self._model = model

    def before_reading(self, size: int) -> None:
        if self._gathered + size > self._batch_bytes:
            self.store_gathered()
        self._gathered += size

    def store_gathered(self) -> None:
        self._gathered = 0
        if self._model is not None and _has_gathered_weights(self._model):
            arranging(functools.partial(self._store, self._model))

    def _store(self, model: nn.Module) -> None:
        loaded = [each for each in weights_in(model) if not (each.tensor.is_meta or each.record)]
        for batch in moves.batches_of(groups_of(loaded), self._batch_bytes):
            for each in () if self._has_room_for(batch) else batch:
                self._leave_in_file(each)
            moves.store_weights([batch], self._batch_bytes, self.device, self._options)

    def _has_room_for(self, weights: list[Weight]) -> bool:
        return _core.available_memory() - size_of(weights) > self._spare_bytes

    def _leave_in_file(self, weight: Weight) -> None:
        """Has a weight stream from the entry that it was read from, if it still has those bytes."""
        tensor = weight.tensor.detach()
        entry = self.origins.get(tensor.untyped_storage())
        if entry is None or not (entry.is_row_major and tensor.is_contiguous()):
            return
        fresh = NewArrays(self.device, "torch").array(entry, None)
        if torch.equal(*(each.view(-1).view(torch.uint8) for each in (fresh, tensor))):
            record = self.stand_in_for(entry, weight.name).record
            moves.make_stand_in(weight, record, layout_of(tensor))

    def pack_from_files(self, groups: list[list[Weight]], most_bytes: int) -> None:
        """Gives streamed weights a packed copy in host memory, for as long as that has room."""
        in_files = ([each for each in group if is_in_file(each)] for group in groups)
        for batch in moves.batches_of(in_files, most_bytes):
            if not self._has_room_for(batch):
                return
            moves.repack(batch, self.device, self._options, self._reserve)
