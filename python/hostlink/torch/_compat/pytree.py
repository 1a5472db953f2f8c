"""PyTorch's private registry of containers."""

from collections.abc import Callable
from typing import NamedTuple

from torch.utils import _pytree


class Flattened(NamedTuple):
    """`keys` are as a program writes them, or None if the class gives none."""

    keys: list[str] | None
    children: list[object]
    rebuild: Callable[[list[object]], object]


def flatten_once(value: object) -> Flattened | None:
    """None unless the value's class is registered."""
    node = _pytree.SUPPORTED_NODES.get(type(value))
    if node is None:
        return None
    children, context = node.flatten_fn(value)
    with_keys = node.flatten_with_keys_fn
    keys = None if with_keys is None else [str(key) for key, _ in with_keys(value)[0]]
    return Flattened(keys, children, lambda new: node.unflatten_fn(new, context))
