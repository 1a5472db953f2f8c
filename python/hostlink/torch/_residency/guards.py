"""Refuses work on parked tensors, whose kernels would fault the GPU, and serves their values."""

import copy
import enum
import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, SupportsIndex

import torch
from torch import nn

from ... import _core
from ..._arrays.torch_gpu import GPU, RECORD
from ..._arrays.torch_graphs import Absence
from ..._arrays.torch_tensors import PLAIN, flatten_wrapper, is_wrapper
from ..._base.error import Error
from .._compat import modules, tensors
from .._compat.memory import PoolId
from .._compat.tensors import Step
from . import operators  # noqa: F401  A stand-in needs its operators.
from .layout import layout_of
from .record import Residency, StorageRecord, record_of
from .steps import run_at_once, setting
from .stored_tensor import StoredTensor, alias_class

Owner = nn.Module | torch.optim.Optimizer

_HOOK = "hostlink.parked"
"""The key of a guard's hook in each table of hooks."""

# An optimizer reads `grad` before it changes anything, so that is not among these.
_ANSWERED_AS_EVER = {
    *("__hash__", "__len__", "dim", "dtype", "element_size", "itemsize", "nbytes", "ndim", "numel"),
    *("device", "get_device", "is_cpu", "is_cuda", "is_meta", "is_leaf", "requires_grad"),
    *("shape", "size", "stride", "storage_offset", "is_contiguous", "layout", "is_sparse"),
    *("is_floating_point", "is_complex", "is_conj", "is_neg", "is_inference", "is_nested"),
    "is_quantized",
}
_SERVED_BY_THE_STORE = {"detach", "data", "copy_", "empty_like", "clone", "item"}
"""What `state_dict` and `load_state_dict` ask for, of a quantized weight's scales too."""


def parked_text(what: str) -> str:
    return (
        f"This {what} is parked, and its GPU memory is gone. Call resume() on the handle that "
        "hostlink.torch.park returned. Parking it again gives another handle."
    )


def refuse_parked(what: str) -> NoReturn:
    raise Error(parked_text(what), "parked")


class Guarded:
    """A base of a parked tensor's class."""

    __slots__ = ()
    unguarded_class: type[torch.Tensor]


def _stand_in_for(tensor: torch.Tensor) -> torch.Tensor:
    """An alias of a guarded tensor that works on the store. Call it without torch functions."""
    if (record := record_of(tensor)) is not None and not (tensor.is_conj() or tensor.is_neg()):
        return (alias_class.get() or StoredTensor).over(record, layout_of(tensor))
    if not is_wrapper(tensor):
        refuse_parked("tensor")
    parts, unflatten = flatten_wrapper(tensor)
    return unflatten({name: _unguarded(each) for name, each in parts.items()})


def _unguarded(value: object) -> object:
    return _stand_in_for(value) if isinstance(value, Guarded) else value  # type: ignore[arg-type]


def _torch_function(
    cls: type,
    function: Callable[..., object],
    types: Sequence[type],
    args: Sequence[Any] = (),
    kwargs: dict[str, object] | None = None,
) -> object:
    name = getattr(function, "__name__", "")
    if name == "__get__":
        name = getattr(getattr(function, "__self__", None), "__name__", "")
    with tensors.without_torch_function():
        if name in _ANSWERED_AS_EVER:
            return function(*args, **(kwargs or {}))
        is_tracked = name == "copy_" and torch.is_grad_enabled()
        is_tracked = is_tracked and any(getattr(each, "requires_grad", False) for each in args)
        if name not in _SERVED_BY_THE_STORE or is_tracked:
            refuse_parked("tensor")
        aliases = [_unguarded(each) for each in args]
        named = {key: _unguarded(each) for key, each in (kwargs or {}).items()}
    result = function(*aliases, **named)
    return args[0] if name == "copy_" else result


def _shown(tensor: torch.Tensor) -> str:
    return f"{type(tensor).__name__}(shape={tuple(tensor.shape)}, dtype={tensor.dtype})"


def _pickled(tensor: torch.Tensor, protocol: SupportsIndex) -> object:
    assert isinstance(tensor, Guarded)
    if tensor.unguarded_class not in PLAIN and not is_wrapper(tensor):
        refuse_parked("tensor")
    alias = tensor.detach()
    if isinstance(tensor, nn.Parameter):
        alias = nn.Parameter(alias, tensor.requires_grad)
    if tensor.unguarded_class in PLAIN:
        vars(alias).update(vars(tensor))
    return alias.requires_grad_(tensor.requires_grad).__reduce_ex__(protocol)


def _parked_copy(tensor: torch.Tensor, memo: dict[int, Any]) -> torch.Tensor:
    """A parked tensor of its own, which shares the store's memory until either is written."""
    assert isinstance(tensor, Guarded)
    with tensors.without_torch_function():
        if (record := record_of(tensor)) is not None:
            if id(record) not in memo:
                memo[id(record)] = storage = GPU.empty(
                    (0,), torch.uint8, record.device
                ).untyped_storage()
                own = ParkedRecord(record.stored.clone(), record.device, record.name)
                own.state, vars(storage)[RECORD] = Residency.PARKED, own
            dtype, *geometry = layout_of(tensor)
            empty = torch.empty(0, dtype=dtype, device=tensor.device).set_(memo[id(record)])
            plain = tensors.unchecked_view(empty, *geometry)  # type: ignore[arg-type]
            twin = tensors.as_subclass(tensor.unguarded_class, plain, tensor.requires_grad)
            vars(twin).update(copy.deepcopy(vars(tensor), memo))
        elif is_wrapper(tensor):
            parts, unflatten = flatten_wrapper(tensor)
            twin = unflatten(copy.deepcopy(parts, memo))
            twin.requires_grad = tensor.requires_grad
            if isinstance(tensor, nn.Parameter):
                vars(twin)[tensors.PARAMETER_MARK] = True
        else:
            refuse_parked("tensor")
        guard = TensorGuard(twin)
        for each in _records_under(twin):
            each.guards.append(guard)
        run_at_once(guard.putting_on())
    return twin


def _records_under(tensor: torch.Tensor) -> list["ParkedRecord"]:
    if isinstance(record := record_of(tensor), ParkedRecord):
        return [record]
    parts = flatten_wrapper(tensor)[0].values() if is_wrapper(tensor) else ()
    return [each for part in parts if torch.is_tensor(part) for each in _records_under(part)]


@functools.cache
def _guarding(kind: type[torch.Tensor]) -> type:
    members = {
        "__slots__": (),
        "__torch_function__": classmethod(_torch_function),
        "__repr__": _shown,
        "__reduce_ex__": _pickled,
        "__deepcopy__": _parked_copy,
        "unguarded_class": kind,
    }
    metaclass: type[type] = type(kind)
    return metaclass(f"Parked{kind.__name__}", (kind, Guarded), members)


def _refuse_gradient(gradient: torch.Tensor) -> NoReturn:
    refuse_parked("tensor")


class TensorGuard:
    """Python's operations meet a class that refuses them. Autograd's, which ask no class, meet a
    changed version if they saved the tensor, and a hook before they add to its gradient.

    Make a guard, and run its steps, without torch functions.
    """

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = weakref.ref(tensor)
        self._class, self._version = type(tensor), tensors.version_of(tensor)

    def putting_on(self) -> list[Step]:
        tensor = self.tensor()
        assert tensor is not None
        steps = [setting(tensor, "__class__", _guarding(self._class))]
        if self._version is not None:
            steps.append(tensors.version_step(tensor, self._version + 1))
        if tensor.requires_grad and tensor.is_leaf:
            if (hooks := tensors.gradient_hooks(tensor)) is None:
                hooks = OrderedDict()
                steps.append(tensors.gradient_hooks_step(tensor, hooks))
            steps.append(functools.partial(hooks.__setitem__, _HOOK, _refuse_gradient))
        return steps

    def taking_off(self, was_written: bool) -> list[Step]:
        """A tensor that was written keeps its raised version, as after any change in place."""
        if (tensor := self.tensor()) is None:
            return []
        steps = [setting(tensor, "__class__", self._class)]
        if self._version is not None and not was_written:
            steps.append(tensors.version_step(tensor, self._version))
        if hooks := tensors.gradient_hooks(tensor):
            steps.append(functools.partial(hooks.pop, _HOOK, None))
        return steps


class Source(enum.Enum):
    """Where a parked storage's values come from, unless they are written meanwhile."""

    STORE = enum.auto()
    ZEROS = enum.auto()
    POOL = enum.auto()
    """They are a part of what is stored of a graph's pool."""


class ParkedRecord(StorageRecord):
    """The record of a storage that `park` has met. It is resident until the storage is emptied.

    Attributes:
        guards: Those of the storage's tensors, oldest first.
        absence: From the addresses that it had at its latest park.
        origin: The user's `MemPool` that it was in.
    """

    def __init__(
        self, stored: _core.StoredArray, device: int, name: str, source: Source = Source.STORE
    ) -> None:
        super().__init__(stored, device, Residency.RESIDENT, name)
        self.source = source
        self.guards: list[TensorGuard] = []
        self.absence = Absence(name, 0, 0, is_for_good=True)
        self.origin: PoolId | None = None

    @property
    def range(self) -> tuple[int, int]:
        return self.absence.start, self.absence.end


def _tensors_of(owner: Owner, recurse: bool) -> Iterable[object]:
    if isinstance(owner, nn.Module):
        if recurse:
            return [*owner.parameters(), *owner.buffers()]
        return [*modules.parameters_of(owner).values(), *modules.buffers_of(owner).values()]
    states = [each for state in owner.state.values() for each in state.values()]
    return [*states, *(each for group in owner.param_groups for each in group["params"])]


def _has_parked(owner: Owner, recurse: bool) -> bool:
    return any(isinstance(each, Guarded) for each in _tensors_of(owner, recurse))


def _refuse_if_parked(owner: Owner) -> None:
    if _has_parked(owner, recurse=True):
        refuse_parked(type(owner).__name__)


class _CallGuard:
    """Has a module or an optimizer refuse at once, even if its work is not in Python."""

    def __call__(self, owner: Owner, *arguments: object) -> None:
        # A compiler that traced the check would wrap the refusal in an error of its own.
        is_traced = torch.compiler.is_compiling()
        (torch.compiler.disable(_refuse_if_parked) if is_traced else _refuse_if_parked)(owner)

    def __deepcopy__(self, memo: object) -> "_CallGuard":
        return self

    def __reduce__(self) -> tuple[object, ...]:
        """A pickled module has its values, and gets a hook that hands its arguments back."""
        return getattr, ({}, "get")


def guarding_calls(owner: Owner) -> list[Step]:
    hooks = modules.hooks_before_call(owner)
    return [
        functools.partial(hooks.__setitem__, _HOOK, _CallGuard()),
        functools.partial(hooks.move_to_end, _HOOK, last=False),
    ]


def allow_calls(owners: Iterable[Owner]) -> None:
    for each in owners:
        if not _has_parked(each, recurse=False):
            modules.hooks_before_call(each).pop(_HOOK, None)
