"""Tells what a pickle of `torch.save` would build. Nothing that it names is imported or run."""

import collections
import contextlib
import functools
import io
import pickle
from typing import Any, ClassVar, NamedTuple

import torch

from .._compat import serialization

# The first would allocate on the pickle's word, and the rest share a cache with other unpicklers.
_LEFT_OUT = pickle.BYTEARRAY8 + pickle.EXT1 + pickle.EXT2 + pickle.EXT4


class Outline(NamedTuple):
    """What is known of a pickle.

    Attributes:
        locations: The device on which each storage was saved, by its key. A malformed pickle has
            only those that come before its fault.
        is_plain: Whether it only lays tensors over storages, and within them. Unpickling it then
            neither reads nor moves a storage's bytes.
    """

    locations: dict[str, str]
    is_plain: bool


class _Anything:
    """Stands in for every class and function that is not known to be plain, and for its results."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __call__(self, *arguments: object) -> "_Anything":
        return self

    __setitem__ = append = __call__


class _Storage:
    def __init__(self, dtype: torch.dtype, count: int) -> None:
        self.dtype, self.nbytes = dtype, count * dtype.itemsize


def _element_type(module: str, name: str) -> object:
    """The dtype that a global stands for, or None."""
    if (module, name) == ("torch.storage", "UntypedStorage"):
        return torch.uint8
    if module != "torch":
        return None
    with contextlib.suppress(KeyError):
        return torch.serialization.StorageType(name).dtype
    return found if isinstance(found := vars(torch).get(name), torch.dtype) else None


class _Outliner(pickle._Unpickler):
    """The unpickler in C would size its memo on the pickle's word."""

    def __init__(self, pickled: bytes) -> None:
        super().__init__(io.BytesIO(pickled), encoding="utf-8")
        self.locations: dict[str, str] = {}
        self.is_plain = True
        self._storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        plain = {
            ("collections", "OrderedDict"): collections.OrderedDict,
            (serialization.REBUILDERS, serialization.REBUILD_TENSOR): functools.partial(
                self._tensor, False
            ),
            (serialization.REBUILDERS, serialization.REBUILD_TYPED_TENSOR): functools.partial(
                self._tensor, True
            ),
            (serialization.REBUILDERS, serialization.REBUILD_PARAMETER): lambda *_: object(),
        }.get((module, name)) or _element_type(module, name)
        self.is_plain &= plain is not None
        return plain or _Anything

    def persistent_load(self, saved: Any) -> object:
        _, dtype, key, location, count = saved
        if type(key) is not str or type(location) is not str or type(count) is not int:
            raise pickle.UnpicklingError
        self.locations.setdefault(key, location)
        if not isinstance(dtype, torch.dtype):
            self.is_plain = False
            return _Anything()
        return self._storages.setdefault(key, _Storage(dtype, count))

    def _tensor(
        self, is_typed: bool, storage: object, offset: Any, shape: Any, strides: Any, *rest: Any
    ) -> object:
        numbers = [offset, *shape, *strides]
        if type(storage) is _Storage and all(type(each) is int and each >= 0 for each in numbers):
            steps = zip(shape, strides, strict=True)
            end = offset + 1 + sum((extent - 1) * stride for extent, stride in steps)
            dtype = rest[2] if is_typed else storage.dtype
            self.is_plain &= 0 in shape or end * dtype.itemsize <= storage.nbytes
        else:
            self.is_plain = False
        return object()

    def _build(self) -> None:
        """A state dict is given its `_metadata` so. A tensor would be given another storage."""
        stack = self.stack  # type: ignore[attr-defined]
        state = stack.pop()
        self.is_plain &= type(stack[-1]) is collections.OrderedDict and type(state) is dict

    dispatch: ClassVar[dict[int, Any]] = {
        code: action for code, action in pickle._Unpickler.dispatch.items() if code not in _LEFT_OUT
    } | {pickle.BUILD[0]: _build}


def outline_of(pickled: bytes) -> Outline:
    outliner = _Outliner(pickled)
    try:
        outliner.load()
    except Exception:  # PyTorch's unpickler will say what is wrong.
        outliner.is_plain = False
    return Outline(outliner.locations, outliner.is_plain)
