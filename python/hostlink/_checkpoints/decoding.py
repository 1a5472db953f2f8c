"""The inverse of encoding.py, which trusts nothing in the file."""

import base64
import json
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import _core
from .._base.arguments import Path
from .._base.messages import quoted, shown
from .encoding import MAPPINGS
from .records import ArrayRecord, record_of


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _scalar(text: str) -> Any:
    code, digits = text.split()
    if (dtype := np.dtype(code)).kind not in "biufc":
        raise ValueError(f"{code} is not numeric")
    (value,) = np.frombuffer(bytes.fromhex(digits), dtype)
    return value


_ATOMS: dict[str, Callable[[str], Any]] = {
    "$str": lambda text: _bytes(text).decode(errors="surrogatepass"),
    "$int": lambda text: int(text, 16),
    "$float": lambda text: struct.unpack(">d", bytes.fromhex(text))[0],
    "$bytes": _bytes,
    "$scalar": _scalar,
}


def _numbered(values: Sequence[Any], number: Any) -> Any:
    if type(number) is not int or number < 0:
        raise ValueError(f"{shown(number)} is not an index")
    return values[number]


def _built(node: Any, arrays: Sequence[Any], containers: list[Any]) -> Any:
    if not isinstance(node, list | dict):
        return node
    value: Any
    if isinstance(node, list):
        value = [_built(each, arrays, containers) for each in node]
    elif not any(key.startswith("$") for key in node):
        value = {key: _built(each, arrays, containers) for key, each in node.items()}
    else:
        ((tag, content),) = node.items()
        if tag in _ATOMS:
            return _ATOMS[tag](content)
        if tag in ("$array", "$same"):
            return _numbered(arrays if tag == "$array" else containers, content)
        if not isinstance(content, list):
            raise TypeError(f"{tag} has no list")
        items = [_built(each, arrays, containers) for each in content]
        value = tuple(items) if tag == "$tuple" else _mapping(MAPPINGS[tag], items)
    containers.append(value)
    return value


def _mapping(kind: Any, items: list[Any]) -> Any:
    value = kind()
    if len(items) % 2:
        vars(value).update(items.pop())
    for key, each in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str | int):
            raise TypeError(f"a {type(key).__name__} is no key")
        value[key] = each
    return value


class Decoder:
    """A checkpoint's state, whose JSON the library has checked for syntax and depth."""

    def __init__(self, folder: Path, text: str, entries: dict[str, _core.View]) -> None:
        self._folder = quoted(os.fsdecode(folder))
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

    @contextmanager
    def _checking(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, struct.error) as failure:
            raise ValueError(
                f"The state of the checkpoint in {self._folder} is damaged: {shown(failure)}"
            ) from None

    def state(self, arrays: Sequence[Any]) -> Any:
        """The state, with these in its arrays' places."""
        with self._checking():
            return _built(self._tree, arrays, [])
