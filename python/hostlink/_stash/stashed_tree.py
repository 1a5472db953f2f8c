"""The structure that a stash remembers, and how another tree lines up with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._arrays import registry
from .._arrays.framework import Framework
from .._base.messages import TreePath, naming
from .._transfer.tree_move import held_arrays
from .._trees import containers
from .._trees.tree import ATOMS, Parts, Tree


@dataclass(eq=False, frozen=True, slots=True)
class StashedArray:
    """Stands in a tree for an array whose values are in a stash.

    Attributes:
        device: Where the array was, or HOST.
        template: What its framework needs to make another like it.
    """

    stash: _core.Stash
    index: int
    framework: Framework
    device: int
    template: Any

    @property
    def form(self) -> _core.View:
        return self.stash.form(self.index)


def elements_of(view: _core.View) -> tuple[Any, ...]:
    """The same for tied arrays, which are other objects over the same elements."""
    return view.address, view.dtype, view.shape, *view.strides, view.swapped


def _open(value: Any, path: TreePath) -> Framework | Parts | None:
    kind: type = type(value)
    if kind is StashedArray:
        framework: Framework = value.framework
        return framework
    if kind is dict or kind is list:
        return containers.by_builtin(value)
    if kind in ATOMS or isinstance(value, np.generic | type):
        return None
    is_container = isinstance(value, (*containers.BUILT_IN, Mapping))
    if not is_container and (found := registry.of_leaf(value)):
        if not found.is_whole(value):
            raise TypeError(
                f"A stash holds plain arrays, and this {kind.__name__} is sparse or a subclass. "
                "Give the plain tensors inside it, or use hostlink.torch.park."
            )
        return found
    if not is_container and hasattr(kind, "state_dict"):
        raise TypeError(
            f"A stash holds arrays, not a {kind.__name__}. Give its state_dict(), or use "
            "hostlink.torch.park."
        )
    parts = containers.parts_of(value)
    if parts is None and (hasattr(kind, "__array__") or any(held_arrays(value))):
        raise TypeError(
            f"A stash cannot reach the arrays inside this {kind.__name__}. Put them in a dict, "
            "list or dataclass."
        )
    return parts


def walk(value: Any) -> Tree:
    """Refuses any array that a stash would miss, or could not give back as it was."""
    return Tree(value, _open(value, None), _open)


def lined_up(into: Any, stashed: Any) -> Iterator[tuple[Any, StashedArray, TreePath]]:
    """Each array of `into`, with the one that has the same path in `stashed`."""
    waiting: list[tuple[Any, Any, TreePath]] = [(into, stashed, None)]
    seen = {}  # Holding the values also keeps their ids apart.
    while waiting:
        value, held, path = waiting.pop()
        if value is None or (id(value), id(held)) in seen:
            continue
        seen[id(value), id(held)] = value, held
        with naming(path):
            found = _open(value, path)
            if isinstance(held, StashedArray) and not isinstance(found, Framework):
                raise TypeError(f"The stash has an array here, not a {type(value).__name__}.")
            if isinstance(found, Framework) and not isinstance(held, StashedArray):
                raise ValueError("The stash has no array here.")
        if isinstance(found, Framework):
            yield value, held, path
        elif found is not None:
            own = _open(held, path)
            inside = dict(zip(own.keys, own.values, strict=True)) if isinstance(own, Parts) else {}
            items = zip(found.keys, found.values, strict=True)
            waiting += reversed([(each, inside.get(key), (path, key)) for key, each in items])
