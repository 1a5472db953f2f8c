"""Turns a tensor into a stand-in and back. It stays the same Python object throughout.

A streamed tensor keeps its first C++ tensor, with no memory, and gets that back at the end. So
whatever refers to that tensor, such as a graph or a hook of DDP's, then works again.
"""

import functools
from collections import OrderedDict
from typing import NamedTuple, NoReturn

import torch
from torch import nn

from ..._base.error import Error
from .._compat import tensors
from .._compat.tensors import Step
from .._inventory import STAND_IN_ATTRIBUTES
from . import gradients, operators  # noqa: F401  A stand-in needs them.
from .layout import Layout
from .record import StorageRecord
from .steps import exchanging, run_at_once, setting
from .stored_tensor import (
    TRAINING_HOOK,
    StoredTensor,
    stand_in_class,
    training_steps,
)


class _Original(NamedTuple):
    tensor: torch.Tensor
    version: int


def _refuse_gradient(gradient: torch.Tensor) -> NoReturn:
    raise Error(
        "A weight has gone to the host, come back or got other data since this forward pass, and "
        "cannot be trained by its backward. Run the forward pass again.",
        "offloaded",
    )


def _retiring(other: torch.Tensor) -> Step:
    """A graph may still refer to the C++ tensor that `other` gets, whose gradient nobody sees."""
    return tensors.gradient_hooks_step(other, OrderedDict({TRAINING_HOOK: _refuse_gradient}))


def _gradient_for(tensor: torch.Tensor, successor: torch.Tensor) -> torch.Tensor | None:
    """The tensor's gradient, if it suits the successor. Only a stand-in has one in the store."""
    gradient = tensor.grad if tensor.is_leaf else None
    if gradient is None or (gradient.shape, gradient.dtype) != (successor.shape, successor.dtype):
        return None
    if isinstance(gradient, StoredTensor) and not isinstance(successor, StoredTensor):
        gradient = gradient.read_to_device()
    return gradient.to(successor.device)


def to_stand_in(tensor: torch.Tensor, record: StorageRecord, layout: Layout) -> list[Step]:
    """The steps after which a tensor streams. They drop its hold on its old memory."""
    other = stand_in_class(type(tensor)).over(record, layout)
    torch.Tensor.requires_grad_(other, tensor.requires_grad)
    own = vars(other) | {"_original": None}
    if isinstance(tensor, nn.Parameter):
        own[tensors.PARAMETER_MARK] = True
    steps = [*exchanging(tensor, other), functools.partial(vars(other).clear), _retiring(other)]
    if (gradient := _gradient_for(tensor, other)) is not None:
        steps += setting(tensor, "grad", gradient), setting(other, "grad", None)
    # A view would keep its base's memory, and an inference tensor takes no other tensor's.
    if not (tensor.is_meta or tensors.base_of(tensor) is not None or tensor.is_inference()):
        version = tensors.version_of(tensor)
        assert version is not None
        own["_original"] = _Original(other, version)
        nothing = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        # A graph that saved the tensor must not use it while it is empty.
        steps += setting(other, "data", nothing), tensors.version_step(other, version + 1)
    return [
        *steps,
        functools.partial(vars(tensor).update, own),
        *tensors.hooks_steps(tensor),
        *training_steps(tensor),
    ]


def _record_attributes(stand_in: StoredTensor) -> dict[str, object]:
    return {name: each for name, each in vars(stand_in).items() if name in ("_record", "_key")}


def to_other_record(stand_in: StoredTensor, record: StorageRecord, layout: Layout) -> list[Step]:
    """The steps after which a stand-in has those values. Its old views keep the old ones."""
    other = type(stand_in).over(record, layout)
    torch.Tensor.requires_grad_(other, stand_in.requires_grad)
    other.grad = _gradient_for(stand_in, other)
    return [
        tensors.swap_step(stand_in, other),
        functools.partial(vars(stand_in).update, _record_attributes(other)),
        functools.partial(vars(other).update, _record_attributes(stand_in)),
        _retiring(other),
        *tensors.hooks_steps(stand_in),
    ]


def to_plain(stand_in: StoredTensor, values: torch.Tensor) -> list[Step]:
    """The steps after which a stand-in is an ordinary tensor over the memory of `values`."""
    original = vars(stand_in).get("_original")
    steps: list[Step] = []
    if isinstance(original, _Original):
        other = original.tensor
        steps += (
            setting(other, "data", values),
            setting(other, "requires_grad", stand_in.requires_grad),
        )
        if not stand_in.record.was_written:
            steps.append(tensors.version_step(other, original.version))
    elif isinstance(stand_in, nn.Parameter):
        kind = getattr(stand_in, "plain_class", None) or nn.Parameter
        other = tensors.as_subclass(kind, values.detach(), stand_in.requires_grad)
    else:
        other = values.detach().requires_grad_(stand_in.requires_grad)
    own = _record_attributes(stand_in)
    steps += exchanging(stand_in, other)
    steps += [functools.partial(vars(stand_in).pop, name, None) for name in STAND_IN_ATTRIBUTES]
    # Views and graphs may still refer to the C++ tensor that `other` now has.
    steps.append(functools.partial(vars(other).update, own))
    if (gradient := _gradient_for(stand_in, values)) is not None:
        steps += setting(stand_in, "grad", gradient), setting(other, "grad", None)
    steps += _retiring(other), *tensors.hooks_steps(stand_in)
    if (hooks := tensors.accumulation_hooks(stand_in)) is not None:
        steps.append(functools.partial(hooks.pop, TRAINING_HOOK, None))
    return steps


def replacing(tensor: torch.Tensor, values: torch.Tensor) -> list[Step]:
    """The steps after which a plain tensor has other values, even if one of the two is on the meta
    device or is an inference tensor.
    """
    if tensor.is_meta == values.is_meta and tensor.is_inference() == values.is_inference():
        return [setting(tensor, "data", values)]
    with tensors.inference_mode(values.is_inference()):
        other = tensors.as_subclass(type(tensor), values, tensor.requires_grad)
    return exchanging(tensor, other) + tensors.hooks_steps(tensor)


def leave_inference_mode(tensor: torch.Tensor) -> None:
    """Makes a tensor that was made in inference mode an ordinary one over the same memory."""
    ordinary = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    ordinary.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    run_at_once(replacing(tensor, ordinary))
