"""PyTorch's private names for modules and optimizers."""

from collections.abc import Callable, Collection, MutableMapping
from typing import cast

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.utils.hooks import RemovableHandle

from .tensors import Hooks

Table = MutableMapping[str, torch.Tensor | None]
"""A module's own parameters or buffers, by name."""

APPLY = "_apply"
"""The method of `nn.Module` behind `to`, `half`, `cpu` and their like."""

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
