"""Pairs the arrays of a caller's tree with what a stash or a checkpoint has at the same paths."""

from collections.abc import Container, Iterable, Iterator
from typing import TypeVar

from .._base.messages import TreePath, naming, path_text, some_of
from .tree import Opener, Parts

_Held = TypeVar("_Held")


def _require_all(
    wanted: Iterable[object], given: Container[object], path: TreePath, holder: str
) -> None:
    if lacking := [path_text((path, key)) for key in wanted if key not in given]:
        raise ValueError(
            f"The {holder} has {some_of(lacking)}, and into has the arrays beside those but not "
            "them. Give them too, or None in their place, or strict=False."
        )


def lined_up(
    into: object,
    saved: object,
    opener: Opener,
    kind: type[_Held],
    holder: str,
    strict: bool = False,
) -> Iterator[tuple[object, _Held, TreePath]]:
    """Each array of `into`, with the `kind` that has the same path in `saved`.

    `opener` opens the values of both trees. `holder` is what errors call the second. If
    `strict`, a container of `into` with an array in it must have all of the arrays that `saved` has
    directly in that container.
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
            items = list(zip(found.keys, found.values, strict=True))
            if strict and any(
                each is not None and isinstance(inside.get(key), kind) for key, each in items
            ):
                arrays = [key for key, each in inside.items() if isinstance(each, kind)]
                _require_all(arrays, dict(items), path, holder)
            waiting += reversed([(each, inside.get(key), (path, key)) for key, each in items])
