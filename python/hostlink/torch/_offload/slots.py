"""A model's parameters and buffers, by where its modules hold them."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import torch

from ..._arrays.torch import FRAMEWORK, from_torch
from ..._base.messages import quoted, some_of
from ..._transfer.torch_parts import inner_tensors
from .._streamed_tensor import StreamedTensor, attributes_of, refuse_training
from .._weights import room_for


@dataclass(eq=False)
class Slot:
    """One tensor, with each of its names if it is tied.

    Attributes:
        places: The tables of the modules that hold it, each with its key there.
        is_saved: Whether `state_dict()` has it.
    """

    module: Any
    names: list[str] = field(default_factory=list)
    places: list[tuple[Any, str]] = field(default_factory=list)
    is_saved: bool = False
    may_stream: bool = True

    @property
    def tensor(self) -> Any:
        table, key = self.places[0]
        return table[key]

    def fill(self, values: Any) -> Any:
        """Gives the slot other values, and returns the old ones. A parameter stays the same object
        unless something that PyTorch cannot update refers to it, such as a view.
        """
        old = self.tensor
        if not isinstance(old, torch.nn.Parameter):
            new = values
        else:
            new = torch.nn.Parameter(values, old.requires_grad)
            vars(new).update(attributes_of(old))
            with contextlib.suppress(RuntimeError):
                torch.utils.swap_tensors(old, new)
                _reattach_hooks(old)
                return new
        for table, key in self.places:
            table[key] = new
        return old


def _reattach_hooks(parameter: Any) -> None:
    """A swap leaves the user's hooks with the object, and autograd no longer calls them."""
    if isinstance(parameter, StreamedTensor):
        return
    for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
        if (hooks := getattr(parameter, name)) is not None:
            for key in [key for key, hook in hooks.items() if hook is refuse_training]:
                del hooks[key]
            setattr(parameter, name, hooks)


def is_plain(tensor: Any) -> bool:
    """Whether it is its elements and no more, and of a type that hostlink copies."""
    with contextlib.suppress(TypeError):
        from_torch(tensor.dtype)
        return FRAMEWORK.is_whole(tensor) and not tensor.is_nested
    return False


def slots_of(model: Any) -> list[Slot]:
    slots: dict[int, Slot] = {}
    for prefix, module in model.named_modules(remove_duplicate=False):
        unsaved = getattr(module, "_non_persistent_buffers_set", ())
        for table in (module._parameters, module._buffers):
            # A module may change its buffers, and cuDNN wants an RNN's weights side by side.
            streams = table is module._parameters and not isinstance(module, torch.nn.RNNBase)
            for key, tensor in table.items():
                if tensor is None:
                    continue
                slot = slots.setdefault(id(tensor), Slot(module))
                slot.names.append(f"{prefix}.{key}" if prefix else key)
                slot.places.append((table, key))
                slot.is_saved |= key not in unsaved
                slot.may_stream &= streams and is_plain(tensor) and tensor.numel() > 0
    return list(slots.values())


def groups_of(slots: list[Slot]) -> list[list[Slot]]:
    """Each matrix is a group, which a module's vectors join, since one kernel often takes both."""
    groups: list[list[Slot]] = []
    for slot in slots:
        if not slot.may_stream:
            continue
        if not (groups and groups[-1][0].module is slot.module and slot.tensor.dim() < 2):
            groups.append([])
        groups[-1].append(slot)
    return groups


def _size_of(tensor: Any) -> int:
    inner = None if isinstance(tensor, StreamedTensor) else inner_tensors(tensor)
    return room_for(tensor) if inner is None else sum(map(_size_of, inner))


def size_of(slots: list[Slot]) -> int:
    """The device memory that they take."""
    return sum(_size_of(slot.tensor) for slot in slots)


def listed(slots: list[Slot]) -> str:
    return some_of([quoted(slot.names[0]) for slot in slots])
