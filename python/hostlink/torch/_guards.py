"""Refuses work on parked tensors, whose kernels would fault the GPU."""

import functools
import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._arrays.torch import FRAMEWORK
from .._base.error import Error

lifted = torch._C.DisableTorchFunctionSubclass
"""A context in which guarded tensors answer as others do."""

# An optimizer reads `grad` before it changes anything, so that is not among these.
_HARMLESS = {
    *("__hash__", "__len__", "dim", "dtype", "element_size", "nbytes", "ndim", "numel"),
    *("device", "get_device", "is_cpu", "is_cuda", "is_meta", "is_leaf", "requires_grad"),
    *("shape", "size"),
}


def refuse_capture(done: str) -> None:
    if FRAMEWORK.is_capturing():
        raise Error(f"Nothing can be {done} while a graph is captured.", "capturing")


def _refuse(what: str) -> NoReturn:
    raise Error(
        f"This {what} is parked, and its GPU memory is gone. Call resume() on the handle that "
        "hostlink.torch.park returned. Parking it again gives another handle.",
        "parked",
    )


def _torch_function(
    cls: type, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    name = getattr(function, "__name__", "")
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "")
    if name not in _HARMLESS:
        _refuse("tensor")
    with lifted():
        return function(*args, **(kwargs or {}))


def _shown(tensor: Any) -> str:
    return f"{type(tensor).__name__}(shape={tuple(tensor.shape)}, dtype={tensor.dtype})"


@functools.cache
def _guarding(kind: type) -> type:
    members = {
        "__slots__": (),
        "__torch_function__": classmethod(_torch_function),
        "__repr__": _shown,
        "__reduce_ex__": lambda *_: _refuse("tensor"),
        "_unguarded": kind,
    }
    return type(kind)(f"Parked{kind.__name__}", (kind,), members)


def is_guarded(tensor: Any) -> bool:
    return hasattr(type(tensor), "_unguarded")


def _set_version(tensor: Any, version: int) -> None:
    if torch.__version__ >= "2.7":
        torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))
    else:
        torch._C._autograd._unsafe_set_version_counter(tensor, version)


class TensorGuard:
    """Python's operations meet a class that refuses them. Autograd's, which ask no class, meet a
    changed version if they saved the tensor, and a hook before they add to its gradient.
    """

    def __init__(self, tensor: Any) -> None:
        self._tensor = weakref.ref(tensor)
        self._version = None if tensor.is_inference() else tensor._version
        self._hook: Any = None

    def put_on(self) -> None:
        tensor = self._tensor()
        if tensor is None or is_guarded(tensor):
            return
        if tensor.requires_grad and tensor.is_leaf and self._hook is None:
            self._hook = tensor.register_hook(lambda _: _refuse("tensor"))
        if self._version is not None:
            torch.autograd.graph.increment_version(tensor)
        kind: type = type(tensor)
        tensor.__class__ = _guarding(kind)

    def take_off(self) -> None:
        tensor = self._tensor()
        if tensor is None:
            return
        tensor.__class__ = getattr(type(tensor), "_unguarded", type(tensor))
        if self._version is not None:
            _set_version(tensor, self._version)
        if self._hook is not None:
            self._hook.remove()


def _tensors_of(owner: Any, recurse: bool = True) -> Iterable[Any]:
    if isinstance(owner, torch.nn.Module):
        return [*owner.parameters(recurse), *owner.buffers(recurse)]
    states = [each for state in owner.state.values() for each in state.values()]
    return [*states, *(each for group in owner.param_groups for each in group["params"])]


def _before_call(owner: Any, *_: Any) -> None:
    if any(map(is_guarded, _tensors_of(owner))):
        _refuse(type(owner).__name__)


_hooks = WeakIdKeyDictionary()


def guard_calls(owners: Iterable[Any]) -> None:
    """Has modules and optimizers refuse at once, even if their work is not in Python."""
    for each in owners:
        if each not in _hooks and isinstance(each, torch.nn.Module):
            # A script module hides this method, and still runs the hooks.
            _hooks[each] = torch.nn.Module.register_forward_pre_hook(
                each, _before_call, prepend=True
            )
        elif each not in _hooks:
            _hooks[each] = each.register_step_pre_hook(_before_call)


def allow_calls(owners: Iterable[Any]) -> None:
    for each in owners:
        if each in _hooks and not any(map(is_guarded, _tensors_of(each, recurse=False))):
            _hooks.pop(each).remove()
