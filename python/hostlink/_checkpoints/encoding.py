"""A state as JSON. A value that JSON lacks becomes an object with one key, which begins with $."""

import enum
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from typing import Any

from .._arrays import registry
from .._base.messages import Step, TreePath, name_path
from .._trees import containers
from .._trees.tree import Leaf
from . import atoms

MAX_DEPTH = 30
"""A container takes at most two of the 64 levels that JSON may have."""

MAPPINGS: dict[str, Any] = {"$dict": dict, "$OrderedDict": OrderedDict, "$Counter": Counter}
_TAGS = {kind: tag for tag, kind in MAPPINGS.items()}
SEQUENCES: dict[str, type] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}
_SEQUENCE_TAGS = {kind: tag for tag, kind in SEQUENCES.items()}
FACTORIES: dict[str, type] = {
    each.__name__: each for each in (bool, Counter, deque, dict, float, int, list, set, str, tuple)
}
"""The `default_factory`s that a `defaultdict` has again without `into`."""


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields") and hasattr(kind, "_make")


def is_record(kind: type) -> bool:
    """Whether its attributes are all that it has."""
    is_more = hasattr(kind, "state_dict") or issubclass(kind, (*containers.BUILT_IN, enum.Enum))
    return containers.has_fields(kind) and not is_more


def _is_container(kind: type) -> bool:
    is_built_in = kind in (list, deque, defaultdict) or kind in _TAGS or kind in _SEQUENCE_TAGS
    return is_built_in or is_named_tuple(kind) or is_record(kind)


def _is_plain_key(key: Any) -> bool:
    return type(key) is str and key[:1] != "$" and key.isascii()


def _is_key(value: Any) -> bool:
    """Whether it comes back equal, and so finds the same item."""
    if type(value) in atoms.COMMON:
        return True
    if type(value) in (tuple, frozenset) or is_named_tuple(type(value)):
        return all(map(_is_key, value))
    if isinstance(value, enum.Enum):
        return _is_key(value.value)
    return atoms.encode_other(value) is not None


def _refusal(failure: Exception, path: TreePath) -> Exception:
    name_path(failure, path)
    return failure


def _unsupported(value: object) -> TypeError:
    kind = type(value)
    if hasattr(kind, "state_dict"):
        advice = "Give its state_dict()."
    elif hasattr(kind, "to_local"):
        advice = "Save sharded state with hostlink.torch.CheckpointWriter."
    else:
        advice = "Give plain arrays, numbers or text, in dicts, lists, tuples, sets or dataclasses."
    return TypeError(
        f"A checkpoint cannot give back a {kind.__name__}, and pickles nothing. {advice}"
    )


class Encoder:
    """Walks one state.

    Attributes:
        arrays: Each array once, in the order of the numbers that stand for them.
    """

    def __init__(self) -> None:
        self.arrays: list[Leaf] = []
        self._met: dict[int, object] = {}
        self._containers = 0

    def encode(self, value: object, path: TreePath, depth: int) -> object:
        kind = type(value)
        if (encode_atom := atoms.COMMON.get(kind)) is not None:
            return encode_atom(value)
        if (known := self._met.get(id(value), ...)) is not ...:
            if known is None:
                raise _refusal(ValueError("The container holds itself."), path)
            return known
        framework = registry.of_known_type(kind)
        if framework is None:
            if _is_container(kind) or isinstance(value, enum.Enum):
                return self._container(value, path, depth)
            if (atom := atoms.encode_other(value)) is not None:
                return atom
            framework = registry.of_own_class(value)
        if framework is None or not framework.comes_back_as(value):
            raise _refusal(_unsupported(value), path)
        node = self._met[id(value)] = {"$array": len(self.arrays)}
        self.arrays.append((value, framework, path))
        return node

    def _container(self, value: object, path: TreePath, depth: int) -> object:
        if depth == MAX_DEPTH:
            raise _refusal(ValueError(f"The state is nested over {MAX_DEPTH} deep."), path)
        self._met[id(value)] = None
        node = self._contents(value, path, depth + 1)
        self._met[id(value)] = {"$same": self._containers}
        self._containers += 1
        return node

    def _contents(self, value: Any, path: TreePath, depth: int) -> object:
        kind = type(value)
        if kind is dict and all(map(_is_plain_key, value)):
            return {key: self.encode(each, (path, key), depth) for key, each in value.items()}
        if kind in _TAGS:
            items = self._pairs(value.items(), path, depth)
            # A module's state_dict() has its version numbers as an attribute.
            if attributes := getattr(value, "__dict__", None):
                items.append(self.encode(attributes, (path, Step(".__dict__")), depth))
            return {_TAGS[kind]: items}
        if kind is defaultdict:
            name = getattr(value.default_factory, "__name__", "")
            is_known = value.default_factory is FACTORIES.get(name)
            items = self._pairs(value.items(), path, depth)
            return {"$defaultdict": [name if is_known else None, *items]}
        if isinstance(value, enum.Enum):
            return {"$enum": [self.encode(value.value, (path, Step(".value")), depth)]}
        if is_record(kind):
            is_standard = kind is types.SimpleNamespace or kind.__module__ == "argparse"
            items = self._pairs(containers.attributes_of(value).items(), path, depth)
            return {"$record": [kind.__name__ if is_standard else None, *items]}
        if kind in (set, frozenset) and not all(map(_is_key, value)):
            raise _refusal(TypeError("A set may hold only plain values. Give a list."), path)
        items = [self.encode(each, (path, at), depth) for at, each in enumerate(value)]
        if kind is list:
            return items
        if kind is deque:
            return {"$deque": [value.maxlen, *items]}
        if kind in _SEQUENCE_TAGS:
            return {_SEQUENCE_TAGS[kind]: items}
        return {"$namedtuple": [" ".join([kind.__name__, *kind._fields]), *items]}

    def _pairs(
        self, pairs: Iterable[tuple[object, object]], path: TreePath, depth: int
    ) -> list[object]:
        items: list[object] = []
        for key, each in pairs:
            if not _is_key(key):
                cause = (
                    f"A key must be a plain value or a tuple of them, not a {type(key).__name__}."
                )
                raise _refusal(TypeError(cause), (path, key))
            items += self.encode(key, (path, key), depth), self.encode(each, (path, key), depth)
        return items
