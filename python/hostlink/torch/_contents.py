"""Finds what `park` has been given. Guarded tensors can be read only under `_guards.lifted`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._arrays import registry
from .._arrays.framework import Framework
from .._arrays.streams import HOST
from .._arrays.torch import FRAMEWORK
from .._base.messages import Step, TreePath, path_text
from .._transfer.torch_parts import inner_tensors
from .._transfer.tree_move import held_arrays
from .._trees import containers
from .._trees.tree import Parts, Tree


@dataclass
class Used:
    """A storage in device memory, and the tensors that would fault without it."""

    storage: Any
    device: int
    dtype: Any
    path: TreePath
    tensors: list[Any] = field(default_factory=list)


def _is_on_gpu(array: Any, framework: Framework) -> bool:
    try:
        return framework.device_of(array) != HOST
    except (TypeError, ValueError):  # It is in no memory at all.
        return False


def _may_hold_tensors(value: Any) -> bool:
    known = isinstance(value, torch.Tensor | torch.nn.Module | torch.optim.Optimizer)
    return known or containers.is_collection(value) or containers.parts_of(value) is not None


def _named(members: dict[str, Any]) -> Parts:
    return Parts([Step(f".{name}") for name in members], list(members.values()), list)


class Contents:
    """The modules, optimizers and device storages within some values.

    Attributes:
        left: The paths of device arrays that cannot be parked.
    """

    def __init__(self, values: Sequence[Any], is_parked: Callable[[Any], bool]) -> None:
        self.modules: list[Any] = []
        self.optimizers: list[Any] = []
        self.left: list[str] = []
        self._is_parked = is_parked
        self._used: dict[int, Used] = {}
        for each in values:
            if each is not None and not _may_hold_tensors(each):
                raise TypeError(
                    f"{type(each).__name__} cannot be parked. Give modules, optimizers, tensors, "
                    "or containers of them."
                )
        names = [Step(type(each).__name__) for each in values]
        tree = Tree(None, Parts(names, values, list), self._open)
        for tensor, _, path in tree.arrays:
            self._add(tensor, path)
            if (tensor.is_leaf or tensor.retains_grad) and tensor.grad is not None:
                self._add(tensor.grad, (path, Step(".grad")))

    @property
    def used(self) -> list[Used]:
        return list(self._used.values())

    def _open(self, value: Any, path: TreePath) -> Framework | Parts | None:
        if isinstance(value, torch.Tensor):
            return FRAMEWORK
        if isinstance(value, torch.nn.Module):
            self.modules.append(value)
            kinds = value._parameters, value._buffers, value._modules
            return _named({name: each for kind in kinds for name, each in kind.items()})
        if isinstance(value, torch.optim.Optimizer):
            if isinstance(inner := vars(value).get("optimizer"), torch.optim.Optimizer):
                return _named({"optimizer": inner})  # A wrapper, as accelerate makes.
            self.optimizers.append(value)
            return _named({"state": list(value.state.values())})
        if other := registry.of_own_class(value):
            held = iter([(value, other)])
        elif parts := containers.parts_of(value):
            return parts
        else:
            held = held_arrays(value)
        if any(_is_on_gpu(*each) for each in held):
            self.left.append(f"{path_text(path)} ({type(value).__name__})")
        return None

    def _add(self, tensor: Any, path: TreePath) -> None:
        for plain, wrappers in _plain_within(tensor, ()):
            if isinstance(plain, torch.nn.parameter.UninitializedTensorMixin):
                continue
            try:
                storage = plain.untyped_storage()
                size = storage.nbytes() if storage.data_ptr() else 0
            except RuntimeError:  # It keeps its memory out of sight.
                self.left += [path_text(path)] if _is_on_gpu(plain, FRAMEWORK) else []
                continue
            if _is_on_gpu(plain, FRAMEWORK) and (size > 0 or self._is_parked(storage)):
                new = Used(storage, FRAMEWORK.device_of(plain), plain.dtype, path)
                self._used.setdefault(id(storage), new).tensors += [plain, *wrappers]


def _plain_within(tensor: Any, wrappers: tuple[Any, ...]) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    inner = inner_tensors(tensor)
    if inner is None:
        yield tensor, wrappers
    for each in inner or ():
        yield from _plain_within(each, (*wrappers, tensor))
