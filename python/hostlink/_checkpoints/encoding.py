"""A state as JSON. A value that JSON lacks becomes an object with one key, which begins with $."""

import base64
import math
import struct
from collections import Counter, OrderedDict
from typing import Any

import numpy as np

from .._arrays import registry
from .._base.messages import Step, TreePath, name_path
from .._trees.tree import Leaf

MAX_DEPTH = 30
"""A container takes at most two of the 64 levels that JSON may have."""

MAPPINGS: dict[str, Any] = {"$dict": dict, "$OrderedDict": OrderedDict, "$Counter": Counter}
_TAGS = {kind: tag for tag, kind in MAPPINGS.items()}
_EXACT_IN_ANY_READER = 2**53


def _base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def _text(value: str) -> Any:
    try:
        value.encode()
    except UnicodeEncodeError:  # Half of a surrogate pair, as in a path that is not UTF-8.
        return {"$str": _base64(value.encode(errors="surrogatepass"))}
    return value


_ATOMS: dict[type, Any] = {
    type(None): lambda value: value,
    bool: lambda value: value,
    str: _text,
    int: lambda value: value if abs(value) < _EXACT_IN_ANY_READER else {"$int": hex(value)},
    float: lambda value: (
        value if math.isfinite(value) else {"$float": struct.pack(">d", value).hex()}
    ),
    bytes: lambda value: {"$bytes": _base64(value)},
}


def _is_plain_key(key: Any) -> bool:
    return type(key) is str and key[:1] != "$" and key.isascii()


def _refusal(failure: Exception, path: TreePath) -> Exception:
    name_path(failure, path)
    return failure


def _unsupported(value: Any) -> TypeError:
    kind = type(value)
    if hasattr(kind, "state_dict"):
        advice = "Give its state_dict()."
    elif hasattr(kind, "to_local"):
        advice = "Save sharded state with hostlink.torch.CheckpointWriter."
    else:
        advice = "Give plain arrays, dicts, lists, tuples, numbers, text, bytes or None."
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
        self._met: dict[int, Any] = {}
        self._containers = 0

    def encode(self, value: Any, path: TreePath, depth: int) -> Any:
        kind = type(value)
        if kind in _ATOMS:
            return _ATOMS[kind](value)
        if (known := self._met.get(id(value), ...)) is not ...:
            if known is None:
                raise _refusal(ValueError("The container holds itself."), path)
            return known
        if kind is list or kind is tuple or kind in _TAGS:
            return self._container(value, path, depth)
        framework = registry.of_known_type(kind) or registry.of_own_class(value)
        if framework is None and isinstance(value, np.generic) and value.dtype.kind in "biufc":
            return {"$scalar": f"{value.dtype.str} {value.tobytes().hex()}"}
        if framework is None or not framework.comes_back_as(value):
            raise _refusal(_unsupported(value), path)
        node = self._met[id(value)] = {"$array": len(self.arrays)}
        self.arrays.append((value, framework, path))
        return node

    def _container(self, value: Any, path: TreePath, depth: int) -> Any:
        if depth == MAX_DEPTH:
            raise _refusal(ValueError(f"The state is nested over {MAX_DEPTH} deep."), path)
        self._met[id(value)] = None
        if isinstance(value, dict):
            node = self._mapping(value, path, depth + 1)
        else:
            items = [self.encode(each, (path, at), depth + 1) for at, each in enumerate(value)]
            node = items if type(value) is list else {"$tuple": items}
        self._met[id(value)] = {"$same": self._containers}
        self._containers += 1
        return node

    def _mapping(self, value: dict[Any, Any], path: TreePath, depth: int) -> Any:
        if type(value) is dict and all(map(_is_plain_key, value)):
            return {key: self.encode(each, (path, key), depth) for key, each in value.items()}
        items: list[Any] = []
        for key, each in value.items():
            if type(key) is not str and type(key) is not int:
                cause = f"A key must be text or an integer, not a {type(key).__name__}."
                raise _refusal(TypeError(cause), (path, key))
            items += _ATOMS[type(key)](key), self.encode(each, (path, key), depth)
        # A module's state_dict() has its version numbers as an attribute.
        if attributes := getattr(value, "__dict__", None):
            items.append(self.encode(attributes, (path, Step(".__dict__")), depth))
        return {_TAGS[type(value)]: items}
