"""The inverse of encoding.py, which trusts nothing in the file."""

import argparse
import dataclasses
import enum
import functools
import json
import os
import struct
import types
from collections import defaultdict, deque, namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .. import _core
from .._base.arguments import Path
from .._base.messages import TreePath, path_text, quoted, shown, some_of
from .._trees import containers
from . import atoms
from .encoding import FACTORIES, MAPPINGS, SEQUENCES, is_named_tuple, is_record
from .records import ArrayRecord, record_of

_NAMESPACES = {each.__name__: each for each in (types.SimpleNamespace, argparse.Namespace)}
_BYTES_OF_CONTAINER = 300
"""The memory that loading takes for each list or dict in the JSON."""
_FEW_CONTAINERS = 100_000


class _MismatchError(Exception):
    """A class of `into` that the saved values do not fit, which is no damage."""


def _numbered(values: Sequence[object], number: object) -> object:
    if type(number) is not int or number < 0:
        raise ValueError(f"{shown(number)} is not an index")
    return values[number]


@functools.lru_cache(maxsize=256)
def _named_tuple(names: str) -> Any:
    name, *fields = names.split()
    return namedtuple(name, fields, rename=True)


def _class_of(like: object) -> Any:
    """`into` may have a class in place of an instance."""
    return like if isinstance(like, type) else type(like)


def _within(like: object, key: object) -> object:
    """What a container of `into` has under a key of the saved one."""
    if like is None or isinstance(like, type):
        return None
    if isinstance(like, Mapping):
        return like.get(key)
    if isinstance(like, list | tuple | deque):
        return like[key] if type(key) is int and 0 <= key < len(like) else None
    return getattr(like, key, None) if isinstance(key, str) and is_record(type(like)) else None


def _require_fields(kind: type, own: Sequence[str], saved: Sequence[str], path: TreePath) -> None:
    if differing := sorted(set(own) ^ set(saved)):
        raise _MismatchError(
            f"For {path_text(path) or 'into'}: Only one of the checkpoint and {kind.__name__} has "
            f"the fields {some_of([quoted(each) for each in differing])}."
        )


class _Builder:
    """Builds one state. `like` is what `into` has at the same path, and lends it classes."""

    def __init__(self, arrays: Sequence[object]) -> None:
        self._arrays = arrays
        self._containers: list[object] = []

    def build(self, node: object, like: object, path: TreePath) -> object:
        value: object
        if isinstance(node, list):
            value = self._items(node, like, path)
        elif not isinstance(node, dict):
            return node
        elif not any(key.startswith("$") for key in node):
            value = {
                key: self.build(each, _within(like, key), (path, key)) for key, each in node.items()
            }
        else:
            ((tag, content),) = node.items()
            if tag in atoms.DECODERS:
                return atoms.DECODERS[tag](content)
            if tag in ("$array", "$same"):
                return _numbered(self._arrays if tag == "$array" else self._containers, content)
            if not isinstance(content, list):
                raise TypeError(f"{tag} has no list")
            value = self._tagged(tag, content, like, path)
        self._containers.append(value)
        return value

    def _items(self, nodes: list[object], like: object, path: TreePath) -> list[object]:
        return [self.build(each, _within(like, at), (path, at)) for at, each in enumerate(nodes)]

    def _pairs(self, nodes: list[object], like: object, path: TreePath) -> dict[Any, object]:
        pairs = {}
        first_key = next(iter(like), None) if isinstance(like, Mapping) else None
        for key_node, node in zip(nodes[::2], nodes[1::2], strict=True):
            key = self.build(
                key_node, first_key if isinstance(first_key, enum.Enum) else None, path
            )
            pairs[key] = self.build(node, _within(like, key), (path, key))
        return pairs

    def _tagged(self, tag: str, content: list[Any], like: object, path: TreePath) -> object:
        if tag in SEQUENCES:
            return SEQUENCES[tag](self._items(content, like, path))
        if tag in MAPPINGS:
            has_attributes = len(content) % 2
            value = MAPPINGS[tag](self._pairs(content[: len(content) - has_attributes], like, path))
            if has_attributes:
                vars(value).update(self.build(content[-1], None, path))
            return value
        first, *rest = content
        if tag == "$deque":
            return deque(self._items(rest, like, path), first)
        if tag == "$defaultdict":
            factory = (
                like.default_factory if isinstance(like, defaultdict) else FACTORIES.get(first)
            )
            pairs = self._pairs(rest, like, path)
            return pairs if first is None and factory is None else defaultdict(factory, pairs)
        if tag == "$enum":
            return self._member(self.build(first, None, path), _class_of(like), path)
        if tag == "$namedtuple":
            return self._fields_in_order(first, rest, like, path)
        if tag == "$record":
            return self._record(_NAMESPACES.get(first), self._pairs(rest, like, path), like, path)
        raise ValueError(f"{tag} is unknown")

    def _member(self, value: object, kind: type, path: TreePath) -> object:
        try:
            return kind(value) if issubclass(kind, enum.Enum) else value
        except ValueError as failure:
            raise _MismatchError(f"For {path_text(path) or 'into'}: {failure}.") from None

    def _fields_in_order(
        self, names: str, nodes: list[object], like: object, path: TreePath
    ) -> object:
        kind, saved = _class_of(like), names.split()[1:]
        if not is_named_tuple(kind):
            kind = _named_tuple(names)
        elif list(kind._fields) != saved:
            _require_fields(kind, kind._fields, saved, path)
            raise _MismatchError(
                f"For {path_text(path) or 'into'}: {kind.__name__} has its fields in another order "
                "than the checkpoint."
            )
        return kind._make(self._items(nodes, like, path))

    def _record(
        self, standard: type | None, fields: dict[str, object], like: object, path: TreePath
    ) -> object:
        kind: Any = _class_of(like) if is_record(_class_of(like)) else standard
        if kind is None:
            return fields
        if hasattr(kind, "__dataclass_fields__"):
            # A field that the constructor does not take may never have been set.
            own = [each.name for each in dataclasses.fields(kind) if each.init]
            _require_fields(kind, own, [name for name in own if name in fields], path)
        value = kind.__new__(kind)
        try:
            containers.set_attributes(value, fields)
        except AttributeError:  # The class has slots, and none for some of the fields.
            _require_fields(kind, [each for each in fields if hasattr(kind, each)], [*fields], path)
            raise
        return value


class Decoder:
    """A checkpoint's state, whose JSON the library has checked for syntax and depth.

    Attributes:
        identity: Differs from one save to the next.
    """

    def __init__(
        self, folder: Path, text: str, entries: dict[str, _core.View], identity: str
    ) -> None:
        self._folder, self.identity = quoted(os.fsdecode(folder)), identity
        self._require_memory(text)
        with self._checking():
            saved = json.loads(text.encode())
        if not isinstance(saved, dict) or saved.keys() != {"python", "arrays"}:
            raise ValueError(
                f"The checkpoint in {self._folder} was not saved from Python. hostlink.load reads "
                "its tensors from checkpoint.json."
            )
        self._tree = saved["python"]
        with self._checking():
            self.records: list[ArrayRecord] = [record_of(each, entries) for each in saved["arrays"]]

    def _require_memory(self, text: str) -> None:
        count = text.count("[") + text.count("{")
        if (
            count > _FEW_CONTAINERS
            and count > (room := _core.available_memory()) // _BYTES_OF_CONTAINER
        ):
            raise ValueError(
                f"The state of the checkpoint in {self._folder} has {count:,} lists and dicts. At "
                f"{_BYTES_OF_CONTAINER} bytes each, the limit in the {room / 2**20:,.0f} MiB of "
                f"memory that are left is {room // _BYTES_OF_CONTAINER:,}. hostlink.load reads its "
                "tensors from checkpoint.json."
            )

    @contextmanager
    def _checking(self) -> Iterator[None]:
        try:
            yield
        except _MismatchError as failure:
            raise ValueError(str(failure)) from None
        except (
            *(ValueError, TypeError, LookupError, AttributeError),
            *(ArithmeticError, RuntimeError, struct.error),
        ) as failure:
            raise ValueError(
                f"The state of the checkpoint in {self._folder} is damaged: {shown(failure)}"
            ) from None

    def state(self, arrays: Sequence[object], into: object = None) -> object:
        """The state, with these in its arrays' places, and with the classes that `into` has."""
        with self._checking():
            return _Builder(arrays).build(self._tree, into, None)

    def outline(self, into: object) -> object:
        """The state with records in its arrays' places, to line `into` up with."""
        return None if into is None else self.state(self.records, into)
