"""Finds the arrays in attributes: a quantized weight's scales, a KV cache, a list of masks."""

import types
from collections import deque
from typing import Any, NamedTuple

import torch
from torch import nn

from .._arrays import registry
from .._base.messages import Step, TreePath
from .._trees import containers
from .._trees.tree import ATOMS, Parts, Tree

_DEEPEST_OBJECT = 3
"""An encoder-decoder's cache holds a cache, which holds layers, which hold tensors."""


class Found(NamedTuple):
    """`has_owner` says that an object also led to a module or an optimizer, as a trainer does."""

    arrays: list[tuple[object, TreePath]]
    has_owner: bool


def _items_of(value: Any) -> tuple[list[object], list[object]]:
    """The keys and the items of a built-in container. It runs none of a subclass's code."""
    kind: object = containers.native_class(value)
    if kind not in (dict, list, tuple, deque):
        return [], []
    items = list(dict.values(value) if kind is dict else kind.__iter__(value))
    if ATOMS.issuperset(map(type, items)):  # A vocabulary is passed over at once.
        return [], []
    return list(dict.keys(value) if kind is dict else range(len(items))), items


def data_in(value: object, path: TreePath, seen: set[int]) -> Found:
    """The arrays in a value's containers and plain objects, but for the objects in `seen`.

    An object that leads to a module or an optimizer owns the model, and is no part of it. Then only
    the arrays that lie in containers alone are given.
    """
    depths: dict[int, int] = {id(path): 0}
    found: list[tuple[object, TreePath, int]] = []
    owners = []

    def opened(each: object, at: TreePath) -> Parts | None:
        depth = depths[id(at if at is path or at is None else at[0])]
        if issubclass(type(each), nn.Module | torch.optim.Optimizer):
            owners.extend([each] * bool(depth))
            return None
        if issubclass(type(each), torch.Tensor) or registry.of_own_class(each) is not None:
            found.append((each, at, depth))
            return None
        keys, items = _items_of(each)
        if containers.native_class(each) in (object, types.SimpleNamespace):
            if depth == _DEEPEST_OBJECT or id(each) in seen:
                return None
            seen.add(id(each))
            attributes, depth = containers.attributes_of(each), depth + 1
            keys, items = [Step(f".{name}") for name in attributes], list(attributes.values())
        depths[id(at)] = depth
        return Parts(keys, items, list) if items else None

    Tree(value, opened(value, path), opened, path)
    return Found([(each, at) for each, at, depth in found if not (owners and depth)], bool(owners))
