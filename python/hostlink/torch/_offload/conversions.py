"""`model.to(...)`, `half()`, `cpu()` and their like, on a model that is offloaded.

A conversion is done in the store, one weight at a time. A move takes the module out of the offload.
"""

import contextvars
import functools
import itertools
from collections.abc import Callable, Iterator

import torch
from torch import nn

from ..._arrays.torch_gpu import GPU
from ..._base.patches import wrap_for_good
from .._compat import modules, tensors
from .._residency.assigning import replace_values
from .._residency.gradients import store_gradient
from .._residency.guards import refuse_parked
from .._residency.module_calls import is_parked
from .._residency.record import refuse_capture
from .._residency.stored_tensor import StoredTensor, has_stand_in
from . import calls, moves
from .arrangement import Arrangement, arrangement_of, arranging, is_arranging
from .weights import groups_of, weights_in

Method = Callable[..., object]
Convert = Callable[[torch.Tensor], torch.Tensor]

_is_within = contextvars.ContextVar("hostlink_is_converting", default=False)


def _around_stand_ins(
    original: Method, module: nn.Module, fn: Convert, *args: object, **kwargs: object
) -> object:
    """PyTorch would swap a stand-in for its own alias, which fails if a graph refers to it."""

    def is_left_alone(tensor: torch.Tensor | None) -> bool:
        if tensor is None or not has_stand_in(tensor):
            return False
        return isinstance(tensor, StoredTensor) or fn(tensor) is tensor

    table = modules.parameters_of(module)
    others = {key: each for key, each in table.items() if not is_left_alone(each)}
    if len(others) == len(table):
        return original(module, fn, *args, **kwargs)
    original(modules.with_parameters(module, others), fn, *args, **kwargs)
    for key, converted in others.items():
        table[key] = converted
    return module


def _untracked(fn: Convert, tensor: torch.Tensor) -> torch.Tensor:
    with tensors.inference_mode(False):
        tensors.set_grad_enabled(False)
        return fn(tensor)


def _shielded(action: Callable[[], None]) -> None:
    """hostlink's own `to_host` calls a module's `to` under a mode that must not see these moves."""
    with tensors.without_torch_modes():
        arranging(action)


def _leave(model: nn.Module, scope: nn.Module, owners: list[Arrangement]) -> None:
    refuse_capture("moved")
    weights = weights_in(scope)
    for each in owners:
        each.streamer.stop()
    moves.bring_to_host(weights)
    for each in owners if scope is model else ():
        each.let_go_of(model)


def _store_all(scope: nn.Module, owner: Arrangement) -> None:
    """Resident weights that are about to grow would outgrow the budget."""
    streamer, groups = owner.streamer, groups_of(owner.weights_within(scope))
    streamer.stop()
    moves.store_weights(groups, streamer.most_buffer_bytes, streamer.device, streamer.options)


def _weights_of(scope: nn.Module) -> Iterator[torch.Tensor]:
    return itertools.chain(scope.parameters(), scope.buffers())


def _forms_in(scope: nn.Module) -> list[object]:
    return [
        (each.dtype, each.shape, each.is_contiguous())
        for each in _weights_of(scope)
        if not each.is_sparse
    ]


def _tried(fn: Convert, scope: nn.Module, device: int) -> tuple[bool, bool]:
    """Whether a conversion takes weights off the device, and whether it makes them larger."""
    floats = (each.dtype for each in _weights_of(scope) if each.is_floating_point())
    trial = GPU.empty((1, 1, 1, 1), next(floats, torch.float32), device)
    result = _untracked(fn, trial)
    with tensors.without_torch_modes():
        leaves = result.device != trial.device or (
            result.dtype == trial.dtype and GPU.device_of(result) != device
        )
    return leaves, result.itemsize > trial.itemsize


def _convert_model(
    convert: Callable[[], object], fn: Convert, model: nn.Module, scope: nn.Module
) -> object:
    """`scope` is the model, or only its own weights."""
    members = model.modules() if scope is model else [model]
    owners = list(dict.fromkeys(filter(None, map(arrangement_of, members))))
    devices = [each.streamer.device for each in owners] or [
        each.record.device for each in _weights_of(scope) if isinstance(each, StoredTensor)
    ]
    if not devices:
        return convert()
    if any(map(is_parked, _weights_of(scope))):
        refuse_parked(type(model).__name__)
    leaves, grows = _tried(fn, scope, devices[0])
    if leaves:
        _shielded(functools.partial(_leave, model, scope, owners))
        return convert()
    before = _forms_in(scope)
    for owner in owners[:1] if grows else ():
        _shielded(functools.partial(_store_all, scope, owner))
    for each in _weights_of(scope):
        if isinstance(each, StoredTensor) and (values := _untracked(fn, each)) is not each:
            gradient = None if each.grad is None else _untracked(fn, each.grad)
            _shielded(functools.partial(replace_values, each, values))
            each.grad = gradient
            store_gradient(each)
    with tensors.inference_mode(False):
        converted = convert()
    for owner in owners if _forms_in(scope) != before else ():
        _shielded(owner.replan)
    return converted


def _convert(
    original: Method, module: nn.Module, fn: Convert, *args: object, **kwargs: object
) -> object:
    convert = functools.partial(_around_stand_ins, original, module, fn, *args, **kwargs)
    if _is_within.get() or is_arranging.get():
        return convert()
    recurses = kwargs.get("recurse", args[0] if args else True)
    scope = module if recurses else modules.without_children(module)
    context = contextvars.copy_context()
    context.run(_is_within.set, True)
    return context.run(_convert_model, convert, fn, module, scope)


def _before_new_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
    if not is_arranging.get() and (owner := arrangement_of(module)) is not None:
        owner.before_new_parameter(parameter)


@functools.cache
def watch_modules() -> None:
    """Call it before any weight streams. Other models pass straight through."""
    wrap_for_good(nn.Module, modules.APPLY, _convert)
    nn.modules.module.register_module_parameter_registration_hook(_before_new_parameter)
    calls.watch_calls()
