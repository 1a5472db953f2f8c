"""PyTorch's private names for modules and optimizers."""

import sys
from collections.abc import Callable, Collection, MutableMapping
from typing import cast

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.utils.hooks import RemovableHandle

from . import compiler
from .tensors import Hooks

Table = MutableMapping[str, torch.Tensor | None]
"""A module's own parameters or buffers, by name."""

APPLY = "_apply"
"""The method of `nn.Module` behind `to`, `half`, `cpu` and their like."""

CALL = "_compiled_call_impl"
"""An attribute of a module that is called in its place. Unlike a hook, it changes no choice of
PyTorch's, and neither a copy of the module nor a compiler that traces its parent takes it along."""

BACKWARD_CALLS = [
    (torch.autograd.function.BackwardCFunction, name) for name in ("apply", "apply_boxed")
]
"""The methods through which autograd runs a `backward` that is written in Python."""

EXTRA_STATE = "_extra_state"
"""The last part of the key under which a state dict has a module's `get_extra_state()`."""

_PLAIN_LOADERS = [each._load_from_state_dict for each in (nn.Module, _NormBase, _InstanceNorm)]
"""The loaders that look at no value before they copy it."""


def parameters_of(module: nn.Module) -> Table:
    return cast(Table, module._parameters)


def buffers_of(module: nn.Module) -> Table:
    return module._buffers


def children_of(module: nn.Module) -> dict[str, nn.Module]:
    """Unlike `named_children`, it has a shared child under each of its names."""
    return {name: child for name, child in module._modules.items() if child is not None}


def unsaved_buffers(module: nn.Module) -> Collection[str]:
    return getattr(module, "_non_persistent_buffers_set", ())


def apply(module: nn.Module, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Converts each parameter, gradient and buffer, as `Module.to` does."""
    getattr(module, APPLY)(convert)


_CALLING = nn.Module._wrapped_call_impl.__code__


@compiler.never_traced
def module_being_called() -> nn.Module | None:
    """For a function in the attribute `CALL`, which PyTorch does not tell whose attribute it is."""
    frame = sys._getframe(2)
    return cast(nn.Module, frame.f_locals["self"]) if frame.f_code is _CALLING else None


def call_with_hooks(module: nn.Module) -> Callable[..., object]:
    """What calling the module does, unless it has the attribute `CALL`."""
    return module._call_impl


def has_forward_hooks(module: nn.Module) -> bool:
    everyones = torch.nn.modules.module
    own = module._forward_hooks or module._forward_pre_hooks
    return bool(own or everyones._global_forward_hooks or everyones._global_forward_pre_hooks)


def has_hooks_before_forward(module: nn.Module) -> bool:
    return bool(module._forward_pre_hooks or torch.nn.modules.module._global_forward_pre_hooks)


def rnn_weights(module: nn.RNNBase) -> list[torch.Tensor | None]:
    """The list that an RNN gives to its kernel. Changing it changes nothing else."""
    return cast(list[torch.Tensor | None], module._flat_weights)


def rnn_weight_names(module: nn.RNNBase) -> list[str]:
    return module._flat_weights_names


def without_children(module: nn.Module) -> nn.Module:
    """A plain module that shares another's own parameters and buffers."""
    other = nn.Module()
    vars(other).update(_parameters=module._parameters, _buffers=module._buffers)
    return other


def with_parameters(module: nn.Module, parameters: Table) -> nn.Module:
    """A plain module that shares another's children and buffers, and has these parameters."""
    other = nn.Module.__new__(nn.Module)
    vars(other).update(_parameters=parameters, _buffers=module._buffers, _modules=module._modules)
    return other


def loads_its_own_way(module: nn.Module) -> bool:
    """Whether code of the module's sees the values that `load_state_dict` is about to copy."""
    loader = getattr(module._load_from_state_dict, "__func__", None)
    return bool(module._load_state_dict_pre_hooks) or loader not in _PLAIN_LOADERS


def has_hooks_after_loading(module: nn.Module) -> bool:
    return bool(module._load_state_dict_post_hooks)


def register_hook_before_loading(module: nn.Module, hook: Callable[..., None]) -> RemovableHandle:
    """A scripted module hides its own methods for hooks."""
    register: Callable[..., RemovableHandle] = nn.Module._register_load_state_dict_pre_hook
    return register(module, hook)


def hooks_before_call(owner: nn.Module | torch.optim.Optimizer) -> Hooks:
    """The hooks that run before a module's `forward`, or before an optimizer's `step`."""
    if isinstance(owner, nn.Module):
        return cast(Hooks, owner._forward_pre_hooks)
    return cast(Hooks, owner._optimizer_step_pre_hooks)
