"""A state's values that hold no others, as JSON and back."""

import base64
import importlib
import importlib.util
import math
import pathlib
import re
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_EXACT_IN_ANY_READER = 2**53
_PATHS = {
    each.__name__: each
    for each in (pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
}


def _base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _text(value: str) -> object:
    try:
        value.encode()
    except UnicodeEncodeError:  # Half of a surrogate pair, as in a path that is not UTF-8.
        return {"$str": _base64(value.encode(errors="surrogatepass"))}
    return value


COMMON: dict[type, Callable[[Any], object]] = {
    type(None): lambda value: value,
    bool: lambda value: value,
    str: _text,
    int: lambda value: value if abs(value) < _EXACT_IN_ANY_READER else {"$int": hex(value)},
    float: lambda value: (
        value if math.isfinite(value) else {"$float": struct.pack(">d", value).hex()}
    ),
    complex: lambda value: {"$complex": struct.pack(">2d", value.real, value.imag).hex()},
    bytes: lambda value: {"$bytes": _base64(value)},
}


def encode_other(value: object) -> dict[str, str] | None:
    """None for a value that is none of these."""
    kind = type(value)
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        return {"$scalar": f"{value.dtype.str} {value.tobytes().hex()}"}
    if isinstance(value, np.dtype) and value.kind in "biufc":
        return {"$numpy.dtype": value.str}
    if _PATHS.get(kind.__name__) is kind:
        raw = str(value).encode(errors="surrogatepass")
        return {"$path": f"{kind.__name__} {_base64(raw)}"}
    if (torch := sys.modules.get("torch")) is None:
        return None
    if kind is torch.Size and isinstance(value, tuple):
        return {"$torch.Size": " ".join(map(str, value))}
    tags = {
        torch.dtype: "$torch.dtype",
        torch.device: "$torch.device",
        torch.torch_version.TorchVersion: "$torch.version",
    }
    return {tags[kind]: str(value)} if kind in tags else None


def _numeric(code: str) -> np.dtype[np.generic]:
    if not re.fullmatch(r"[<>|][biufc][0-9]{1,2}", code):
        raise ValueError(f"{code} is not a numeric type")
    dtype: np.dtype[np.generic] = np.dtype(code)
    return dtype


def _scalar(text: str) -> object:
    code, digits = text.split()
    (value,) = np.frombuffer(bytes.fromhex(digits), _numeric(code))
    return value


def _path(text: str) -> object:
    name, _, raw = text.partition(" ")
    return _PATHS[name](_bytes(raw).decode(errors="surrogatepass"))


def _of_torch(what: str, plain: object) -> object:
    """Where PyTorch is not installed, the value stays plain."""
    if importlib.util.find_spec("torch") is None:
        return plain
    torch = importlib.import_module("torch")
    if what == "version":
        return torch.torch_version.TorchVersion(plain)
    if what != "dtype":
        return getattr(torch, what)(plain)
    dtype = vars(torch).get(str(plain).removeprefix("torch."))
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"this PyTorch has no type {plain}")
    return dtype


DECODERS: dict[str, Callable[[str], object]] = {
    "$str": lambda text: _bytes(text).decode(errors="surrogatepass"),
    "$int": lambda text: int(text, 16),
    "$float": lambda text: struct.unpack(">d", bytes.fromhex(text))[0],
    "$complex": lambda text: complex(*struct.unpack(">2d", bytes.fromhex(text))),
    "$bytes": _bytes,
    "$scalar": _scalar,
    "$numpy.dtype": _numeric,
    "$path": _path,
    "$torch.Size": lambda text: _of_torch("Size", tuple(map(int, text.split()))),
    "$torch.dtype": lambda text: _of_torch("dtype", text),
    "$torch.device": lambda text: _of_torch("device", text),
    "$torch.version": lambda text: _of_torch("version", text),
}
