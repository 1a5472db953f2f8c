"""Finds the framework of an array. None is imported before one of its arrays is met."""

import functools
import importlib
import sys

import numpy as np

from .. import _core
from .._base.messages import shown
from .array import Array
from .builtin import BUFFERS, ENTRIES, NUMPY, OWN
from .entry import Entry
from .framework import Framework
from .protocols import CUDA_ARRAY_INTERFACE, DLPACK

_ARRAY_CLASSES = {"torch": "Tensor", "cupy": "ndarray", "jax": "Array"}

# Scalars and byte strings are values and not arrays, although some have a buffer.
_by_type: dict[type, Framework | None] = {
    np.ndarray: NUMPY,
    Array: OWN,
    Entry: ENTRIES,
    **dict.fromkeys((type(None), bool, int, float, complex, str, bytes)),
}
of_known_type = _by_type.get
"""The framework of a class that has been met before, or None."""


@functools.cache
def _load(name: str) -> Framework:
    framework: Framework = importlib.import_module(f"{__package__}.{name}").FRAMEWORK
    return framework


def named(name: str) -> Framework:
    if not isinstance(name, str) or name not in _ARRAY_CLASSES:
        raise ValueError(f'framework is {shown(name)}, but must be "torch", "cupy", "jax" or None.')
    return _load(name)


def of_own_class(leaf: object) -> Framework | None:
    """The framework of an array that is known by its class, without asking the object."""
    kind = type(leaf)
    if kind in _by_type:
        return _by_type[kind]
    for name, array_class in _ARRAY_CLASSES.items():
        if isinstance(leaf, getattr(sys.modules.get(name), array_class, ())):
            _by_type[kind] = _load(name)
            return _by_type[kind]
    return NUMPY if isinstance(leaf, np.ndarray) else None


def of_leaf(leaf: object) -> Framework | None:
    """None for anything that is not an array."""
    own = of_own_class(leaf)
    if type(leaf) in _by_type or isinstance(leaf, np.generic | bytes | type):
        return own
    for framework in (NUMPY, DLPACK, CUDA_ARRAY_INTERFACE, BUFFERS):
        if framework.recognises(leaf):
            return framework
    return None


def of(array: object) -> Framework:
    """For an argument that must be an array, where anything with a buffer counts."""
    framework = of_leaf(array)
    if framework is not None:
        return framework
    if BUFFERS.recognises(array):
        return BUFFERS
    raise TypeError(
        f"{type(array).__name__} is not an array: it has neither DLPack, nor the CUDA array "
        "interface, nor the buffer protocol."
    )


def capturing() -> bool:
    """Whether a framework is capturing a CUDA graph on this thread."""
    loaded = [name for name in ("torch", "cupy") if name in sys.modules and not _core.emulated()]
    return any(_load(name).is_capturing() for name in loaded)
