"""How Python's containers are taken apart and put together again.

A container is rebuilt from what it stores, its items and its attributes, with no call of its
constructor. So every alias of a leaf gives the new array, and the original is never written.
"""

import contextlib
import dataclasses
import functools
import itertools
import sys
import types
from collections import OrderedDict, UserDict, UserString, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from .._arrays import registry
from .._arrays.framework import Framework
from .._base.messages import Step
from .tree import ATOMS, Parts

BUILT_IN = (dict, list, tuple, deque, UserDict)
"""The containers whose subclasses keep their items where the walk can see them."""

_SEARCHED = 500


def _layout(value: object) -> tuple[Any, dict[str, Any]]:
    """The native class that made a value, and the descriptors of its fields outside `__dict__`."""
    kind: type = type(value)
    return _layout_of(kind)


@functools.lru_cache(maxsize=256)
def _layout_of(kind: type) -> tuple[object, dict[str, Any]]:
    bases = kind.__mro__
    native = next(b for b in bases if isinstance(vars(b).get("__new__"), types.BuiltinFunctionType))
    fields = {
        name: member
        for base in bases
        if "__slots__" in vars(base) or base is defaultdict
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }
    return native, fields


def native_class(value: object) -> type:
    """The class whose C code made a value. For a plain object that is `object`."""
    return cast(type, _layout(value)[0])


def _dict_of(value: object) -> dict[str, object]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


def attributes_of(value: object) -> dict[str, object]:
    attributes = _dict_of(value)
    for name, field in _layout(value)[1].items():
        with contextlib.suppress(AttributeError):
            attributes[name] = field.__get__(value)
    return attributes


def set_attributes(new: Any, attributes: dict[str, Any]) -> None:
    fields = _layout(new)[1]
    for name, each in attributes.items():
        if name in fields:
            fields[name].__set__(new, each)
        else:
            object.__getattribute__(new, "__dict__")[name] = each


def by_state(value: Any) -> Parts | None:
    """None if a native class keeps some of the value's state out of sight."""
    kind: type = type(value)
    native = _layout(value)[0]
    table: Any = OrderedDict if isinstance(value, OrderedDict) else dict
    keys: Sequence[Any]
    if native is dict:
        keys, items = list(table.keys(value)), list(table.values(value))
    elif native in (list, deque) or isinstance(value, tuple):
        items = list(native.__iter__(value))
        keys = [Step(f".{name}") for name in getattr(kind, "_fields", ())] or range(len(items))
        keys = keys if len(keys) == len(items) else range(len(items))
    elif native in (object, types.SimpleNamespace):
        keys = items = []
    else:
        return None
    shell: Any = None if isinstance(value, tuple) else native.__new__(kind)
    attributes = attributes_of(value)
    if attributes and _is_own_dict(value):
        object.__setattr__(shell, "__dict__", shell)
        attributes = {}

    def build(values: list[object]) -> object:
        new, new_items = shell, values[: len(items)]
        if native is dict:
            for key, each in zip(keys, new_items, strict=True):
                table.__setitem__(new, key, each)
        elif native is deque:
            deque.__init__(new, new_items, value.maxlen)
        elif native is list:
            list.extend(new, new_items)
        elif shell is None:
            if all(a is b for a, b in zip(values, [*items, *attributes.values()], strict=True)):
                return value
            new = native.__new__(kind, new_items)
        set_attributes(new, dict(zip(attributes, values[len(items) :], strict=True)))
        return new

    names = (Step(f".{name}") for name in attributes)
    values = [*items, *attributes.values()]
    return Parts(itertools.chain(keys, names), values, build, shell, isinstance(value, BUILT_IN))


def _is_own_dict(value: object) -> bool:
    """The idiom `self.__dict__ = self`, which makes every item an attribute."""
    return isinstance(value, dict) and getattr(value, "__dict__", None) is value


def by_builtin(value: Any) -> Parts:
    """`by_state` for a plain dict or list, at less cost."""
    shell = type(value)()
    if isinstance(value, list):
        return Parts(range(len(value)), value[:], shell.__iadd__, shell, True)
    keys = list(value)

    def build(values: list[object]) -> object:
        return shell.__ior__(zip(keys, values, strict=True))

    return Parts(keys, list(value.values()), build, shell, True)


def stored_in(value: Any) -> Iterator[Any]:
    """Some of what a value visibly stores, nearest first. It runs none of the value's code."""
    waiting, seen = deque([value]), {id(value)}
    while waiting and len(seen) < _SEARCHED:
        each = waiting.popleft()
        if isinstance(each, type | types.ModuleType | types.FunctionType):
            continue
        native = _layout(each)[0]
        items = dict.values(each) if native is dict else ()
        if native in (list, tuple, deque, set, frozenset):
            items = native.__iter__(each)
        for inner in [*itertools.islice(items, _SEARCHED), *attributes_of(each).values()]:
            if type(inner) not in ATOMS and id(inner) not in seen:
                seen.add(id(inner))
                waiting.append(inner)
                yield inner


def held_arrays(value: object) -> Iterator[tuple[object, Framework]]:
    """The arrays that a value visibly holds, as far as a short search finds them."""
    for each in stored_in(value):
        framework = registry.of_own_class(each)
        is_text = isinstance(each, np.ndarray) and each.dtype.kind in "OSUT"
        if framework is not None and not is_text:
            yield each, framework


def _by_items(value: Any) -> Parts | None:
    """For a Mapping or Sequence that is not built in, and may make its items as they are read."""
    is_mapping = isinstance(value, Mapping)
    keys = list(value) if is_mapping else range(len(value))
    items = [value[key] for key in keys]
    first = next((each for each in items if type(each) not in ATOMS), None)
    if first is None:
        return None
    stable = all(type(b) in ATOMS or value[a] is b for a, b in zip(keys, items, strict=True))
    if stable and any(each is first for each in stored_in(value)) and (parts := by_state(value)):
        return parts

    def build(values: list[Any]) -> Any:
        plain: Any = dict(zip(keys, values, strict=True)) if is_mapping else values
        with contextlib.suppress(Exception):  # An open file, for one, cannot hold the results.
            new = type(value)(plain)
            if len(new) == len(plain) and all(new[key] is plain[key] for key in keys):
                return new
        return plain

    return Parts(keys, items, build, runs_code=True)


def _by_pytree(value: object) -> Parts | None:
    """For a class that is registered with PyTorch or JAX, where that is loaded."""
    keys: Sequence[object]
    if "torch" in sys.modules:
        from ..torch._compat.pytree import flatten_once

        if flat := flatten_once(value):
            keys = range(len(flat.children)) if flat.keys is None else [*map(Step, flat.keys)]
            return Parts(keys, flat.children, flat.rebuild, runs_code=True)
    if trees := sys.modules.get("jax.tree_util"):
        found, form = trees.tree_flatten_with_path(value, is_leaf=lambda each: each is not value)
        if found and found[0][1] is not value:
            keys = [Step(trees.keystr(path)) for path, _ in found]
            return Parts(keys, [each for _, each in found], form.unflatten, runs_code=True)
    return None


def is_collection(value: object) -> bool:
    """Whether it is a Mapping, or a Sequence that is neither text nor an array."""
    if isinstance(value, str | bytes | range | UserString):
        return False
    is_array = hasattr(type(value), "__array__")
    return isinstance(value, Mapping) or (isinstance(value, Sequence) and not is_array)


def has_fields(kind: type) -> bool:
    """Whether it is a dataclass or a namespace."""
    namespaces = (types.SimpleNamespace, getattr(sys.modules.get("argparse"), "Namespace", ()))
    return dataclasses.is_dataclass(kind) or issubclass(kind, namespaces)


def parts_of(value: object) -> Parts | None:
    """None for a value that is not a container."""
    if isinstance(value, BUILT_IN):
        return by_state(value) or _by_items(value)
    if parts := _by_pytree(value):
        return parts
    if has_fields(type(value)):
        return by_state(value)
    return _by_items(value) if is_collection(value) else None
