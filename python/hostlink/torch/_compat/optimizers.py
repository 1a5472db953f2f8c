"""PyTorch's private names for stepping an optimizer."""

import collections
import contextlib
import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import cast

import torch
from torch.optim import Optimizer

from .tensors import Hooks

_STEP_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")


def no_step_hooks() -> dict[str, Hooks]:
    """The attributes of an optimizer that has none."""
    return {name: collections.OrderedDict() for name in _STEP_HOOKS}


def hooks_after_step(optimizer: Optimizer) -> Hooks:
    return cast(Hooks, optimizer._optimizer_step_post_hooks)


def bare_step(optimizer: Optimizer) -> Callable[..., object]:
    """The `step` of its class, without the wrapper that runs the hooks."""
    step = type(optimizer).step
    return cast(Callable[..., object], step.__wrapped__ if hasattr(step, "hooked") else step)  # type: ignore[attr-defined]


def allow_foreach(kind: type[torch.Tensor]) -> None:
    """For a class that is not listed, optimizers and clipping take kernels with other bits."""
    for name in ("torch.utils._foreach_utils", "torch.optim.optimizer"):
        kinds = importlib.import_module(name)._foreach_supported_types
        kinds += [kind] * (kind not in kinds)


def without_compiling() -> AbstractContextManager[object]:
    """A context in which compiled functions run eagerly, from PyTorch 2.6 on."""
    stance = getattr(torch.compiler, "set_stance", None)
    return stance("force_eager") if stance else contextlib.nullcontext()
