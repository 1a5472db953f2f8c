"""Has an optimizer's own `step` change a few of its parameters at a time.

An optimizer passes over the parameters that have no gradient. So each piece's step sees all of the
groups as they are, and the gradients of that piece alone.
"""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch
from torch.optim import Optimizer

from .._compat import optimizers
from .._residency.steps import run_at_once, setting

_Result = TypeVar("_Result")


def parameters_in(optimizer: Optimizer) -> list[torch.Tensor]:
    return list(dict.fromkeys(each for group in optimizer.param_groups for each in group["params"]))


def twin_of(optimizer: Optimizer, parameters: Sequence[list[torch.Tensor]]) -> Optimizer:
    """An optimizer with the same settings, those parameters in each group, and no state."""
    twin = object.__new__(type(optimizer))
    groups = [
        {key: each.clone() if torch.is_tensor(each) else each for key, each in group.items()}
        | {"params": own}
        for group, own in zip(optimizer.param_groups, parameters, strict=True)
    ]
    state = collections.defaultdict[torch.Tensor, dict[str, object]](dict)
    vars(twin).update(
        vars(optimizer), **optimizers.no_step_hooks(), param_groups=groups, state=state
    )
    return twin


def _numbers_in(table: Mapping[str, object]) -> dict[str, object]:
    return {key: each for key, each in table.items() if type(each) in (int, float)}


class PiecewiseStep:
    """One step of an optimizer.

    Attributes:
        gradients: By parameter, for those that have one.
    """

    def __init__(self, optimizer: Optimizer, *args: object, **kwargs: object) -> None:
        self._optimizer = optimizer
        self._step = functools.partial(optimizers.bare_step(optimizer), optimizer, *args, **kwargs)
        self.gradients: dict[torch.Tensor, torch.Tensor | None] = {
            each: each.grad for each in parameters_in(optimizer) if each.grad is not None
        }
        tables = (vars(optimizer), *optimizer.param_groups)
        self._counters = [(table, _numbers_in(table)) for table in tables]

    def run(self, pieces: Callable[[], _Result]) -> _Result:
        """Hides the gradients and the optimizer's hooks, while `pieces` calls `step`."""
        attributes, silent = vars(self._optimizer), optimizers.no_step_hooks()
        hooks = functools.partial(attributes.update, {key: attributes[key] for key in silent})

        def show() -> None:
            run_at_once([hooks, *(setting(at, "grad", own) for at, own in self.gradients.items())])

        try:
            hiding = (setting(each, "grad", None) for each in self.gradients)
            run_at_once([functools.partial(attributes.update, silent), *hiding])
            result = pieces()
            show()
        except BaseException:
            show()
            raise
        return result

    def step(self, parameters: Sequence[torch.Tensor]) -> None:
        """A count of steps in the optimizer or in a group rises once, however many pieces."""
        for table, numbers in self._counters:
            for key in _numbers_in(table).keys() - numbers.keys():
                del table[key]
            table.update(numbers)
        for each in parameters:
            each.grad = self.gradients[each]
        self._step()
        for each in parameters:
            self.gradients[each], each.grad = each.grad, None
