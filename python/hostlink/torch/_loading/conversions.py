"""Which conversions a read can make in PyTorch's place."""

import torch

from ... import _core
from ..._arrays.torch_tensors import to_torch

NARROW_FLOATS = {torch.float16, torch.bfloat16, torch.float32}


def converts_as_pytorch(entry: _core.View, wanted: torch.dtype | None) -> bool:
    """Whether a read into that type gives what `to` would. PyTorch rounds a float64 twice."""
    stored = to_torch(entry.dtype)
    return stored == wanted or {stored, wanted} <= NARROW_FLOATS
