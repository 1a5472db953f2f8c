"""The one walk over nested values: it finds their arrays, and rebuilds them around others."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._arrays.framework import Framework
from .._base.messages import TreePath, name_path

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})


class Parts(NamedTuple):
    """A value taken apart.

    Attributes:
        build: Makes a value like it from new `values`.
        shell: What `build` will fill and return, if that can exist first, for cycles to refer to.
        rebuilt: Whether it is rebuilt even with no array in it.
        is_data: Whether it counts as an array for the values that hold it.
        runs_code: Whether `build` runs another library's code, which may read the new arrays.
    """

    keys: Iterable[object]
    values: Sequence[object]
    build: Callable[[list[Any]], object]
    shell: object = None
    rebuilt: bool = False
    is_data: bool = False
    runs_code: bool = False


Leaf = tuple[Any, Framework, TreePath]
"""An array of any framework, that framework, and the path of the array."""

Opener = Callable[[object, TreePath], Framework | Parts | None]
"""Gives an array's framework, a container's parts, or None for a value that passes through."""


class _Node(NamedTuple):
    slot: int
    parts: Parts
    children: list[int]
    path: TreePath

    def items(self) -> Iterator[tuple[object, object]]:
        return zip(self.parts.keys, self.parts.values, strict=True)


class Tree:
    """A value's structure at the time of the walk. What occurs twice in it is visited once.

    Attributes:
        arrays: Each array with its framework and its path, in order.
    """

    def __init__(
        self, root: object, found: Framework | Parts | None, opener: Opener, path: TreePath = None
    ) -> None:
        """`found` is what the root opens to, and `opener` opens the rest."""
        self.arrays: list[Leaf] = []
        self._values = [root]  # By slot. Holding them also keeps their ids apart.
        self._array_slots: list[int] = []
        self._nodes: list[_Node] = []  # Each after its children, but for those of a cycle.
        if isinstance(found, Parts):
            self._walk(_Node(0, found, [], path), opener)
            self._nodes = self._nodes_to_rebuild()
        elif found is not None:
            self.arrays.append((root, found, path))
            self._array_slots.append(0)

    def _walk(self, root: _Node, opener: Opener) -> None:
        values, slots = self._values, {id(self._values[0]): 0}
        stack = [(root, root.items())]
        while stack:
            node, items = stack[-1]
            for key, value in items:
                slot = slots.setdefault(id(value), len(values))
                node.children.append(slot)
                if slot < len(values):
                    continue
                values.append(value)
                if type(value) in ATOMS:
                    continue
                path = (node.path, key)
                try:
                    found = opener(value, path)
                except Exception as failure:
                    name_path(failure, path)
                    raise
                if isinstance(found, Parts):
                    inner = _Node(slot, found, [], path)
                    stack.append((inner, inner.items()))
                    break
                if found is not None:
                    self.arrays.append((value, found, path))
                    self._array_slots.append(slot)
            else:
                self._nodes.append(stack.pop()[0])

    def _nodes_to_rebuild(self) -> list[_Node]:
        holders, known = set(self._array_slots), -1
        while known < len(holders):  # Only a cycle needs more than one pass that adds any.
            known = len(holders)
            for node in self._nodes:
                if node.parts.is_data or not holders.isdisjoint(node.children):
                    holders.add(node.slot)
        return [node for node in self._nodes if node.parts.rebuilt or node.slot in holders]

    @property
    def runs_code(self) -> bool:
        return any(node.parts.runs_code for node in self._nodes)

    def rebuild(self, arrays: Sequence[object]) -> object:
        """The value, with these in the places of its arrays. It can be called once."""
        values, unbuilt = self._values, set()
        for slot, array in zip(self._array_slots, arrays, strict=True):
            values[slot] = array
        for node in self._nodes:
            values[node.slot] = node.parts.shell
            if node.parts.shell is None:
                unbuilt.add(node.slot)
        for node in self._nodes:
            try:
                if unbuilt and not unbuilt.isdisjoint(node.children):
                    raise ValueError("It leads back to an immutable container that holds it.")
                values[node.slot] = node.parts.build([values[slot] for slot in node.children])
            except Exception as failure:
                name_path(failure, node.path)
                raise
            unbuilt.discard(node.slot)
        return values[0]
