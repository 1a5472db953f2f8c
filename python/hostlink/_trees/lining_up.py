"""Pairs the arrays of a caller's tree with what a stash or a checkpoint has at the same paths."""

from collections.abc import Iterator
from typing import TypeVar

from .._base.messages import TreePath, naming
from .tree import Opener, Parts

_Held = TypeVar("_Held")


def lined_up(
    into: object, saved: object, opener: Opener, kind: type[_Held], holder: str
) -> Iterator[tuple[object, _Held, TreePath]]:
    """Each array of `into`, with the `kind` that has the same path in `saved`.

    `opener` opens the values of both trees. `holder` is what errors call the second.
    """
    waiting: list[tuple[object, object, TreePath]] = [(into, saved, None)]
    seen = {}  # Holding the values also keeps their ids apart.
    while waiting:
        value, held, path = waiting.pop()
        if value is None or (id(value), id(held)) in seen:
            continue
        seen[id(value), id(held)] = value, held
        with naming(path):
            found = opener(value, path)
            is_array = found is not None and not isinstance(found, Parts)
            if isinstance(held, kind) and not is_array:
                raise TypeError(f"The {holder} has an array here, not a {type(value).__name__}.")
            if is_array and not isinstance(held, kind):
                raise ValueError(f"The {holder} has no array here.")
        if isinstance(held, kind):
            yield value, held, path
        elif isinstance(found, Parts):
            own = opener(held, path)
            inside = dict(zip(own.keys, own.values, strict=True)) if isinstance(own, Parts) else {}
            items = zip(found.keys, found.values, strict=True)
            waiting += reversed([(each, inside.get(key), (path, key)) for key, each in items])
