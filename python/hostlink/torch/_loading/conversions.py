"""What the calls that load a model need to know of a file's tensors."""

from typing import Any

import torch

from .. import _core
from .._arrays.torch import to_torch

NARROW_FLOATS = {torch.float16, torch.bfloat16, torch.float32}


def entries_of(file: _core.TensorFile) -> dict[str, _core.View]:
    found = {name: file.find(name.encode()) for name in file.names()}
    return {name: entry for name, entry in found.items() if entry is not None}


def converts_as_pytorch(entry: _core.View, wanted: Any) -> bool:
    """Whether a read into that type gives what `to` would. PyTorch rounds a float64 twice."""
    stored = to_torch(entry.dtype)
    return bool(stored == wanted or {stored, wanted} <= NARROW_FLOATS)
