"""The structure that a stash remembers, and how another tree lines up with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from .. import _core
from .._arrays import registry
from .._arrays.framework import Framework
from .._base.messages import TreePath
from .._trees import containers
from .._trees.lining_up import lined_up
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
    template: object

    @property
    def form(self) -> _core.View:
        return self.stash.form(self.index)


def _open(value: object, path: TreePath) -> Framework | Parts | None:
    kind: type = type(value)
    if isinstance(value, StashedArray):
        return value.framework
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
    if parts is None and (hasattr(kind, "__array__") or any(containers.held_arrays(value))):
        raise TypeError(
            f"A stash cannot reach the arrays inside this {kind.__name__}. Put them in a dict, "
            "list or dataclass."
        )
    return parts


def walk(value: object) -> Tree:
    """Refuses any array that a stash would miss, or could not give back as it was."""
    return Tree(value, _open(value, None), _open)


def stashed_at(into: object, stashed: object) -> Iterator[tuple[object, StashedArray, TreePath]]:
    """Each array of `into`, with the one that has the same path in `stashed`."""
    return lined_up(into, stashed, _open, StashedArray, "stash")
