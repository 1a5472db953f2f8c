"""Changes to many objects that an interrupt cannot split."""

import collections
import functools
from collections.abc import Iterable

import torch

from .._compat import tensors
from .._compat.tensors import Step


def run_at_once(steps: Iterable[Step]) -> None:
    """Python raises KeyboardInterrupt only between its own instructions, and this runs none."""
    collections.deque(map(functools.partial.__call__, list(steps)), maxlen=0)


def setting(owner: object, name: str, value: object) -> Step:
    return functools.partial(setattr, owner, name, value)


def exchanging(one: torch.Tensor, other: torch.Tensor) -> list[Step]:
    """Each Python object takes the other's class and C++ tensor, and keeps its attributes.

    Only the first step can fail, and then nothing has changed.
    """
    classes = setting(one, "__class__", type(other)), setting(other, "__class__", type(one))
    return [tensors.swap_step(one, other), *classes]
