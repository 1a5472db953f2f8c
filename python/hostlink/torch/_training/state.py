"""Keeps an optimizer's state in the store, apart from what its budget has room for."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from ..._arrays.torch_gpu import GPU
from .._compat import tensors
from .._inventory import STAND_IN_ATTRIBUTES, Inventory, parts_of
from .._residency.gradients import is_worth_spilling, spilled
from .._residency.spiller import Spiller
from .._residency.steps import exchanging, run_at_once
from .._residency.stored_tensor import StoredTensor, StreamedTensor
from .._residency.strays import has_other_tensors

_NAME = "in an optimizer's state"


def state_of(optimizer: Optimizer, parameter: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that have the memory of a parameter's state."""
    found: list[torch.Tensor] = []
    for value in optimizer.state.get(parameter, {}).values():
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif type(value) not in (int, float, bool, type(None)):
            found += [entry.tensor for entry in Inventory(value).tensors]
    return [part for each in found for part in ([each] if _is_stored(each) else parts_of(each))]


def _is_stored(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, StreamedTensor)


def stand_ins_among(found: Iterable[torch.Tensor | None]) -> list[StoredTensor]:
    return list({id(each): each for each in found if isinstance(each, StreamedTensor)}.values())


def _can_go(tensor: torch.Tensor, spiller: Spiller) -> bool:
    return is_worth_spilling(tensor) and tensor.device == GPU.torch_device(spiller.device)


def store(parts: Iterable[torch.Tensor], spiller: Spiller) -> None:
    """Makes each a stand-in, in place. One that shares its memory goes on sharing it."""
    for each in parts:
        if _can_go(each, spiller) and tensors.base_of(each) is None and not has_other_tensors(each):
            other = spilled(each, spiller, _NAME)
            own = functools.partial(vars(each).update, vars(other))
            run_at_once([*exchanging(each, other), own, functools.partial(vars(other).clear)])


def make_resident(stand_ins: Iterable[StoredTensor]) -> None:
    for each in stand_ins:
        steps = exchanging(each, plain := each.read_to_device().data)
        steps.append(functools.partial(vars(plain).update, vars(each)))
        steps += [functools.partial(vars(each).pop, name, None) for name in STAND_IN_ATTRIBUTES]
        run_at_once(steps)


class StoringMoves(torch.overrides.TorchFunctionMode):
    """`load_state_dict` moves each tensor to its parameter's device, and this stores it at once."""

    def __init__(self, spiller: Spiller) -> None:
        super().__init__()
        self._spiller = spiller

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        result = func(*args, **kwargs or {})
        if func is not torch.Tensor.to or _is_stored(result):
            return result
        if _can_go(result, self._spiller):  # It may be the caller's own tensor.
            return spilled(result, self._spiller, _NAME)
        if result is not args[0]:
            store(parts_of(result), self._spiller)
        return result
