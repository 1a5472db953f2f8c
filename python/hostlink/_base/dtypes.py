"""Element types. Inside the package, a type is its index in the library's table."""

import functools
import importlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core

NumpyType: TypeAlias = np.dtype[Any]
NumpyArray: TypeAlias = NDArray[Any]

NAMES = [name for name, _ in _core.dtypes]
SIZES = [size for _, size in _core.dtypes]
_BY_NAME = {name: index for index, name in enumerate(NAMES)}
_BY_NUMPY_TYPE = {np.longdouble: "longdouble", np.clongdouble: "clongdouble"}


def named(name: str) -> int:
    if name not in _BY_NAME:
        raise TypeError(
            f"hostlink copies numeric types of whole bytes, and {name} is not one. If its "
            "elements are plain bytes, view the array as an integer type."
        )
    return _BY_NAME[name]


@functools.cache
def from_numpy(dtype: NumpyType) -> int:
    # Names such as float128 depend on the platform.
    return named(_BY_NUMPY_TYPE.get(dtype.type, dtype.name))


@functools.cache
def to_numpy(dtype: int) -> NumpyType:
    name = NAMES[dtype]
    if name == "bool" or hasattr(np, name):
        return np.dtype(name)
    try:
        found: NumpyType = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except (ImportError, AttributeError):
        raise TypeError(
            f"NumPy has no {name}. Install ml_dtypes if it has that type, or use PyTorch."
        ) from None
    return found


def on_host(dtype: int) -> NumpyType:
    """The type of a NumPy result. No package gives NumPy packed pairs, so they come as bytes."""
    return np.dtype(np.uint8) if NAMES[dtype] == "float4_e2m1fn_x2" else to_numpy(dtype)


def from_argument(dtype: Any) -> int:
    """A type as a caller gives it: a name, or a type of NumPy, PyTorch, CuPy or JAX."""
    name = str(dtype).removeprefix("torch.")
    return _BY_NAME[name] if name in _BY_NAME else from_numpy(np.dtype(dtype))


def shown(dtype: int) -> NumpyType | str:
    try:
        return to_numpy(dtype)
    except TypeError:
        return NAMES[dtype]


def wanted(dtype: object) -> int | None:
    return None if dtype is None else from_argument(dtype)
