"""Runs the collectives of `torch.distributed` on stored tensors.

Their schemas do not say that they write, and they return before they have.
"""

from collections.abc import Sequence

import torch

from .._compat.operators import Operator
from .layout import layout_of, strided_view
from .reading import Args, Kwargs, call_with
from .record import StorageRecord
from .stored_tensor import StoredTensor


def communicate(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """Only what has changed is stored, so a broadcast leaves equal weights in their files."""
    copies: dict[StorageRecord, torch.Tensor] = {}

    def present(tensor: StoredTensor) -> torch.Tensor:
        if tensor.record not in copies:
            copies[tensor.record] = tensor.record.read_to_device()
        return strided_view(copies[tensor.record], layout_of(tensor))

    result = call_with(operator, present, args, kwargs)
    work = result[-1] if isinstance(result, tuple) else result
    if isinstance(work, torch.ScriptObject) and (own := torch.distributed.Work.unbox(work)):
        own.wait()
    for record, memory in copies.items():
        if not torch.equal(memory[: record.nbytes], record.read_to_device()[: record.nbytes]):
            record.take(memory)
    return result
