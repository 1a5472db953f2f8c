"""Pickles a stored tensor as the plain tensor on the host that it stands for."""

import functools
import weakref

import torch

from ... import _core
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_tensors import describe
from .._compat import serialization
from .._compat.serialization import Reduction
from .layout import layout_of
from .record import StorageRecord

_storages: weakref.WeakValueDictionary[tuple[int, int], torch.UntypedStorage]
_storages = weakref.WeakValueDictionary()
"""The storage that a pickler still holds for some stored values, so that ties stay ties."""


def _read_storage(values: _core.View) -> torch.UntypedStorage:
    form = describe(torch.empty(1, dtype=torch.uint8, device="cpu").expand(values.nbytes))
    memory, _ = FRAMEWORK.new_on_host(form, None)
    _core.read_on_host([_core.view_like(memory, memory.data_ptr(), values)], [values])
    return memory.untyped_storage()


def reduce_stored(
    tensor: torch.Tensor, record: StorageRecord, attributes: dict[str, object]
) -> Reduction:
    if isinstance(tensor, torch.nn.Parameter):
        return serialization.reduce_parameter(tensor.detach(), tensor.requires_grad, attributes)
    values = record.stored.values()
    key = id(record), values.file_id
    if not serialization.defers_storages():
        storage = _read_storage(values)
    elif (known := _storages.get(key)) is not None:
        storage = known
    else:
        fetch = functools.partial(_read_storage, values)
        storage = serialization.deferred_storage(values.nbytes, fetch)
        _storages[key] = storage
    pickled = serialization.as_byte_storage(storage)
    return serialization.reduce_tensor(pickled, *layout_of(tensor), tensor.requires_grad)
