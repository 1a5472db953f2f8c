"""Makes stand-ins ordinary tensors for the length of one call.

An optimizer chooses its kernels by its tensors' classes, and may give their addresses to any code.
Each tensor stays the same Python object, so the optimizer's state needs no change.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import nn

from ..._base.error import Error
from .._compat import tensors
from .._compat.tensors import Step
from .._residency.layout import layout_of, strided_view
from .._residency.pieces import Memories
from .._residency.steps import exchanging, run_at_once, setting
from .._residency.stored_tensor import StoredTensor

_Result = TypeVar("_Result")


def _follow(tensor: torch.Tensor, lent: torch.Tensor, name: str) -> None:
    """Code that assigns a tensor's `data` leaves the new values in other memory."""
    if tensor.data_ptr() == lent.data_ptr() and layout_of(tensor) == layout_of(lent):
        return
    if (tensor.shape, tensor.dtype) != (lent.shape, lent.dtype):
        raise Error(f"The step gave {name} another shape or type.", "offloaded")
    lent.copy_(tensor.detach().clone())


def while_plain(
    stand_ins: Sequence[StoredTensor], memories: Memories, action: Callable[[], _Result]
) -> _Result:
    """What `action` writes to those tensors is in `memories` afterwards."""
    steps: list[Step] = []
    back: list[Step] = []
    views = [strided_view(memories[each.record], layout_of(each)) for each in stand_ins]
    names = [each.record.name for each in stand_ins]
    for each, view in zip(stand_ins, views, strict=True):
        usual = nn.Parameter if isinstance(each, nn.Parameter) else torch.Tensor
        kind: type[torch.Tensor] = getattr(each, "plain_class", None) or usual
        plain = tensors.as_subclass(kind, view.data, each.requires_grad)
        steps += exchanging(each, plain)
        back += [tensors.swap_step(each, plain), setting(each, "__class__", type(each))]
        back.append(setting(plain, "__class__", kind))
    due: list[Step] = []
    try:
        run_at_once([*steps, functools.partial(due.extend, back)])
        result = action()
        for lent in zip(stand_ins, views, names, strict=True):
            _follow(*lent)
        run_at_once([*due, functools.partial(due.clear)])
    finally:
        run_at_once(due)
    return result
